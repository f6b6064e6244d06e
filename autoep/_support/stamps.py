"""Telling from its status whether a file has changed."""

import os
import sys
import time
from io import FileIO
from typing import NamedTuple

_WINDOWS_EPOCH = 116_444_736_000_000_000  # 1970, in its units
_CLOCK_TICK_NS = 20_000_000
_COARSE_TICK_NS = 3_000_000_000  # some file systems keep whole seconds, or every other one


class Stamp(NamedTuple):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int  # which, unlike the other time, no program can set back; 0 if the system does not keep it

    def is_settled(self) -> bool:
        """Whether any write from now on must give another stamp. One within the same tick of the clock would not."""
        tick = _CLOCK_TICK_NS if self.changed_ns % 1_000_000 else _COARSE_TICK_NS
        return 0 < self.changed_ns < time.time_ns() - tick


if sys.platform == "win32":
    import ctypes
    import msvcrt

    def _change_time(file: FileIO, status: os.stat_result) -> int:
        """The file's ChangeTime, from FILE_BASIC_INFO. On Windows `st_ctime` is the time of creation."""
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        info = (ctypes.c_int64 * 5)()  # four times in units of 100 ns since 1601, then the attributes
        ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, 0, info, ctypes.sizeof(info))
        return max(info[3] - _WINDOWS_EPOCH, 0) * 100  # a call that fails leaves its zeros

else:

    def _change_time(file: FileIO, status: os.stat_result) -> int:
        return status.st_ctime_ns


def stamp_of(file: FileIO) -> Stamp:
    status = os.fstat(file.fileno())
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, _change_time(file, status))
