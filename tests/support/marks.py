"""Marks for tests that need something of the system."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest


def _can_link():
    """Windows asks for a privilege, and Wine reports success and makes nothing."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()
    return False


HAS_LINKS = _can_link()

needs_links = pytest.mark.skipif(not HAS_LINKS, reason="needs symbolic links")
