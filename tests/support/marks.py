"""Marks for tests that need something of the system."""

import os

import pytest

needs_links = pytest.mark.skipif(os.name == "nt", reason="making a link on Windows takes a privilege")
