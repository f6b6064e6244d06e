"""Asking the system's loader about a library without loading it.

A library that is loaded later binds to one of the same name that already is. So a cuDNN that autoep had loaded would
take the place of PyTorch's own. No answer is remembered, since the caller may yet load a library.
"""

import ctypes
import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any


def is_found(name: str, folders: Iterable[str] = ()) -> bool:
    """Whether the loader would find the library, for another whose own search path is `folders`."""
    return any(_would_load(os.path.join(folder, name)) for folder in folders) or _would_load(name)


if sys.platform == "win32":

    @cache
    def _kernel32() -> Any:
        kernel32 = ctypes.WinDLL("kernel32")
        kernel32.GetModuleHandleW.restype = ctypes.c_void_p
        return kernel32

    def loaded_from(name: str) -> str | None:
        """The file of a library that this process has loaded."""
        handle, path = _kernel32().GetModuleHandleW(name), ctypes.create_unicode_buffer(32768)
        return (
            path.value if handle and _kernel32().GetModuleFileNameW(ctypes.c_void_p(handle), path, len(path)) else None
        )

    def _would_load(name: str) -> bool:
        """ONNX Runtime searches PATH, as SearchPathW does, and not the folders of `os.add_dll_directory`."""
        return bool(loaded_from(name) or _kernel32().SearchPathW(None, name, None, 0, None, None))

else:
    _LINK_MAP = 2

    class _LinkMap(ctypes.Structure):
        _fields_ = (("address", ctypes.c_void_p), ("file", ctypes.c_char_p))

    @cache
    def _libc() -> Any:
        libc = ctypes.CDLL(None)
        libc.dlopen.restype, libc.dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
        return libc

    def _handle_if_loaded(name: str) -> int | None:
        handle: int | None = _libc().dlopen(os.fsencode(name), os.RTLD_NOLOAD | os.RTLD_LAZY)
        return handle

    def loaded_from(name: str) -> str | None:
        """The file of a library that this process has loaded."""
        handle, entry = _handle_if_loaded(name), ctypes.POINTER(_LinkMap)()
        if not handle or _libc().dlinfo(ctypes.c_void_p(handle), _LINK_MAP, ctypes.byref(entry)):
            return None
        return os.path.abspath(os.fsdecode(entry.contents.file))

    def _would_load(name: str) -> bool:
        """Told not to load, glibc still searches and checks the file, and reports an error only if that fails."""
        return bool(_handle_if_loaded(name)) or _libc().dlerror() is None
