"""Taking what names a person or a machine out of text that is meant to be shared."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress

if sys.platform != "win32":
    import pwd

# Also those of another machine, which a snapshot may quote. A Windows user's name may hold spaces.
_ANY_HOME = r"(?<![\w.])/(?:home|Users)/[^/\s]+|\b[A-Za-z]:[\\/]+Users[\\/]+(?:[^\\/:\n]+(?=[\\/])|\S+)"
_NAME_VARIABLES = ("LOGNAME", "USER", "LNAME", "USERNAME", "COMPUTERNAME")


def without_homes(text: str, folders: Mapping[str, str] | None = None) -> str:
    """The text with home folders as `~`, and each of `folders` as its stand-in."""
    for folder, stand_in in {**(folders or {}), os.path.expanduser("~"): "~"}.items():
        if folder and folder != os.path.dirname(folder):
            text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-])", stand_in, text)
    return re.sub(_ANY_HOME, "~", text)


def without_names(text: str, stand_in: str, *, keep: str = "") -> str:
    """Replace the names of this user and machine. One that is a word of `keep`, as `nvidia` may be, hides nothing."""
    names = [os.environ.get(variable) for variable in _NAME_VARIABLES]
    names.append(os.path.basename(os.path.expanduser("~")).removeprefix("~"))
    if sys.platform != "win32":
        names.append(os.uname().nodename)
        with suppress(KeyError):  # a container's user may have no name
            names.append(pwd.getpwuid(os.getuid()).pw_name)
    for name in dict.fromkeys(filter(None, names)):
        word = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE)
        if not word.search(keep):
            text = word.sub(stand_in, text)
    return text
