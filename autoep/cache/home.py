"""The cache folder that is used when the caller names none."""

import os

from platformdirs import user_cache_dir


def user_folder() -> str | None:
    """The user's cache folder. None for a user with no home, as in a container that runs under a bare number."""
    try:
        folder = user_cache_dir("autoep", appauthor=False)
    except (RuntimeError, LookupError, OSError):
        return None
    return folder if os.path.isabs(folder) else None  # older versions of platformdirs leave the ~ standing
