"""The few functions of the C library that are called directly, and what else differs by system."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

if sys.platform == "win32":
    C_LIBRARY: Any = ctypes.CDLL("ucrtbase")
    GIVE_WAY = ctypes.CDLL("kernel32").SwitchToThread
    CLOCK = C_LIBRARY._timespec64_get
else:
    C_LIBRARY = ctypes.CDLL(None)
    GIVE_WAY = C_LIBRARY.sched_yield
    CLOCK = C_LIBRARY.timespec_get

FE_TONEAREST = 0  # on every platform


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def after_fork(function: Callable[[], None]) -> None:
    """Call it in each forked child, which has none of its parent's other threads."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=function)


@contextlib.contextmanager
def rounding_to_nearest() -> Iterator[None]:
    """Some libraries, such as those for intervals, leave the thread in another rounding mode."""
    mode = C_LIBRARY.fegetround()
    C_LIBRARY.fesetround(FE_TONEAREST)
    try:
        yield
    finally:
        C_LIBRARY.fesetround(mode)
