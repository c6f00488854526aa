"""Running a user's signal handlers between steps.

Python runs a handler as soon as a native call returns, which is while the model is locked, or even
in the middle of a step. There it could save half a step, or wait for a thread that needs the lock.
"""

import _signal  # `signal` wraps each answer in an enum, which would slow down short fits
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ..model.model import Model

SIGNALS = sorted(_signal.valid_signals())


class _Postponer:
    """Stands in for the model's lock, and runs handlers once the main thread has left it."""

    def __init__(self, model: Model) -> None:
        self.lock = model.lock
        self.turn = model.turn
        self.thread = threading.get_ident()
        self.depth = 0
        self.waiting: dict[int, Callable[[], Any]] = {}  # by signal number

    def alone(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._through(self.lock.alone, function, *arguments)

    def read(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._through(self.lock.read, function, *arguments)

    def _through(self, door: Callable[..., Any], *arguments: Any) -> Any:
        if threading.get_ident() != self.thread:
            return door(*arguments)
        self.depth += 1
        try:
            return door(*arguments)
        finally:
            self.depth -= 1
            while self.depth == 0 and self.waiting:
                _, handler = self.waiting.popitem()
                self.turn.aside(handler)

    def receive(self, handler: Callable[..., Any], number: int, frame: Any) -> None:
        if self.depth > 0:
            self.waiting[number] = functools.partial(handler, number, frame)
        else:
            self.turn.aside(handler, number, frame)


def _users_handlers() -> dict[int, Any]:
    """Python's own handler of Ctrl-C is left out, so that it can abandon a long step."""
    return {
        number: handler
        for number, handler in zip(SIGNALS, map(_signal.getsignal, SIGNALS), strict=True)
        if callable(handler) and handler is not _signal.default_int_handler
    }


@contextlib.contextmanager
def handlers_between_steps(model: Model) -> Iterator[None]:
    lock: Any = model.lock
    handlers = {}
    if threading.current_thread() is threading.main_thread() and type(lock) is not _Postponer:
        handlers = _users_handlers()
    if not handlers:
        yield
        return

    postponer: Any = _Postponer(model)
    stand_ins = {n: functools.partial(postponer.receive, each) for n, each in handlers.items()}
    try:
        model.lock = postponer
        for number, stand_in in stand_ins.items():
            _signal.signal(number, stand_in)
        yield
    finally:
        model.lock = lock
        for number, stand_in in stand_ins.items():
            if _signal.getsignal(number) is stand_in:  # or else the user has set another since
                _signal.signal(number, handlers[number])
