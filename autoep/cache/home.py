"""The cache folder that is used when the caller names none."""

import os
from pathlib import Path

from platformdirs import user_cache_dir


def user_folder() -> str | None:
    """The user's cache folder. None for a user with no home, as in a container that runs under a bare number."""
    try:
        folder = user_cache_dir("autoep", appauthor=False)
    except (RuntimeError, LookupError, OSError):
        return None
    return folder if os.path.isabs(folder) else None  # older versions of platformdirs leave the ~ standing


def usable_user_folder() -> str | None:
    """The user's cache folder if it is there or could be made, which this does not try."""
    folder = user_folder()
    if folder is None or os.path.isdir(folder):
        return folder
    nearest = next(
        path for path in (Path(folder), *Path(folder).parents) if os.path.lexists(path) or path == path.parent
    )
    return folder if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK) else None
