"""What becomes of a probe that fails: an unknown fact, or a cause that is safe to share."""

import os
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from autoep.text import printable

_Arguments = ParamSpec("_Arguments")
_Fact = TypeVar("_Fact")

_LONGEST_CAUSE = 300
# From the start of a path to its last separator. A folder's name may hold spaces, but does not end in one.
_FOLDERS = r"""(?<![\w.])(?:[A-Za-z]:|~)?[\\/]+(?:[^\\/:"'\n]*[^\\/:"'\s][\\/]+)*"""


def attempt(probe: Callable[_Arguments, _Fact], *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Fact | None:
    try:
        return probe(*args, **kwargs)
    except Exception:  # drivers and system files fail in more ways than can be listed
        return None


def shareable(error: BaseException) -> str:
    """An error as one line for a snapshot: files lose their folders, and the user and machine their names."""
    text, home = str(error).strip() or type(error).__name__, os.path.expanduser("~")
    if len(home) > 1:
        text = text.replace(home, "~")
    text = re.sub(_FOLDERS, "", text)
    names = [os.environ.get(variable) for variable in ("USER", "LOGNAME", "USERNAME", "COMPUTERNAME")]
    names += [os.path.basename(home), os.uname().nodename if hasattr(os, "uname") else None]
    for name in filter(None, names):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "...", text, flags=re.IGNORECASE)
    return printable(" ".join(text.split()))[:_LONGEST_CAUSE].rstrip(".")
