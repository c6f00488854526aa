"""The lock around a model's numbers."""

import _thread
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from .system import after_fork

Result = TypeVar("Result")

_locks: "weakref.WeakSet[ModelLock]" = weakref.WeakSet()


class ModelLock:
    """`alone` runs a function with the model to itself; `read` runs one beside other readers.

    The lock is held for one native call or one copy, and never while a user's code runs, so such
    code may call the model from any thread. It is reentrant, for the sake of signal handlers.
    It takes functions, since Ctrl-C could leave a context manager written in Python locked.
    """

    def __init__(self) -> None:
        self.version = 0  # odd while the model changes
        self._reset()
        _locks.add(self)

    def _reset(self) -> None:
        # The interpreter's own kind of lock, which gevent's patches leave alone.
        self._held: Any = _thread.RLock()
        self._queue: Any = _thread.RLock()
        self.version += self.version % 2

    def _wait_in_line(self) -> None:
        """A thread that trains call after call would otherwise win the lock back each time."""
        if not self._held._is_owned():
            with self._queue, self._held:
                pass

    def alone(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self._wait_in_line()
        with self._held:
            if self.version % 2:  # this thread is changing the model already
                return function(*arguments)
            self.version += 1
            try:
                return function(*arguments)
            finally:
                self.version += 1

    def read(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """On a model that stood still. If it changed meanwhile, `function` runs once more."""
        version = self.version
        if version % 2 == 0:
            result = function(*arguments)
            if self.version == version:
                return result
        self._wait_in_line()
        with self._held:
            return function(*arguments)


def _unlock_all() -> None:
    for lock in _locks:
        lock._reset()


after_fork(_unlock_all)  # the thread that held a lock is gone in a child
