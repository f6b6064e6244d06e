"""How the end of a child is told."""

import signal

import pytest

from autoep.runtime.child import status_text


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (3, "status 3"),
        (-signal.SIGSEGV, "SIGSEGV"),
        (3221225477, "an access violation (0xC0000005)"),
        (3221225781, "a missing DLL (0xC0000135)"),
        (0xC0000420, "status 0xC0000420"),
    ],
)
def test_an_exit_status_reads_as_its_system_names_it(status, text):
    assert status_text(status) == text
