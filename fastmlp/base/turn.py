"""Whose turn it is to fit a model."""

import _thread
import os
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Turn:
    """Fits of one model wait for each other. Nothing else waits for a turn.

    A fit gives up its turn while a user's code runs, since that code may wait for another fit.
    """

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}  # by process, since a fork leaves the holder behind

    def _lock(self) -> Any:
        return self._locks.setdefault(os.getpid(), _thread.RLock())

    def take(self, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            self._lock().acquire()
            return function(*arguments)
        finally:
            if self._lock()._is_owned():  # not if Ctrl-C ended a wait
                self._lock().release()

    def aside(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run `function` without the turn, and then wait for it again if this thread had it."""
        lock = self._lock()
        if not lock._is_owned():
            return function(*arguments)
        lock.release()
        try:
            return function(*arguments)
        finally:
            self._lock().acquire()
