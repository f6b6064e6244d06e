"""What becomes of a probe that fails: an unknown fact, or a cause that is safe to share."""

import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from autoep._support.privacy import without_homes, without_names
from autoep._support.text import printable
from autoep.providers.specs import SPECS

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
    text = without_homes(str(error).strip() or type(error).__name__)
    makers = " ".join(f"{spec.vendor} {spec.label}" for spec in SPECS.values())
    text = without_names(re.sub(_FOLDERS, "", text), "...", keep=makers)
    return printable(" ".join(text.split()))[:_LONGEST_CAUSE].rstrip(".")
