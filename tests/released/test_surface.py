"""A program written against a release keeps working."""

import pytest

from tests.released.surface import surface
from tests.support.released import stored


@pytest.mark.parametrize("path", stored("surface.txt"), ids=lambda path: path.parent.name)
def test_no_released_name_is_gone(path):
    assert sorted(set(path.read_text("utf-8").splitlines()) - surface()) == []
