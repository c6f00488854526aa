"""A thread that fetches a generator's next item while the one before it is in use."""

import threading
import weakref
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

LEAVING_SECONDS = 1.0  # that an error or Ctrl-C waits for the reader
RETURNING_SECONDS = 30.0  # that the next pass waits for a reader which was left behind

# By their source's id. A thread cannot be interrupted, so these end once their source answers.
_left_behind: weakref.WeakValueDictionary[int, threading.Thread] = weakref.WeakValueDictionary()


class _Reader(Generic[Item]):
    """Advances `items` once for each `request`, always on the same thread.

    It uses nothing but `threading`, so gevent's patches change all of it or none.
    """

    def __init__(self, items: Generator[Item, None, None]) -> None:
        self._items = items
        self._requested = threading.Semaphore(0)
        self._answered = threading.Semaphore(0)
        self._stopping = False
        self._item: Item | None = None
        self._error: BaseException | None = None
        # A daemon, so that a source which never answers cannot keep the program from ending.
        self.thread = threading.Thread(target=self._run, name="fastmlp-reader", daemon=True)

    def _run(self) -> None:
        while self._requested.acquire() and not self._stopping:
            try:
                self._item = next(self._items, None)
            except BaseException as error:
                self._error = error
            self._answered.release()
        self._items.close()

    def request(self) -> None:
        self._requested.release()

    def answer(self) -> Item | None:
        """None after the last item."""
        self._answered.acquire()
        if self._error is not None:
            raise self._error
        return self._item

    def stop(self) -> None:
        self._stopping = True
        self._requested.release()


def read_ahead(
    source: Any, items: Generator[Item, None, None], is_safe: Callable[[Item], bool]
) -> Generator[Item, None, None]:
    """`items`, which draws on `source`. It waits while an item that is not safe is in use."""
    if (earlier := _left_behind.get(id(source))) is not None:
        earlier.join(RETURNING_SECONDS)  # it could write to a buffer that this pass reads
        if earlier.is_alive():
            raise RuntimeError("the source is still reading for an earlier fit: make a new one")

    reader = _Reader(items)
    reader.thread.start()
    try:
        reader.request()
        while (item := reader.answer()) is not None:
            if is_safe(item):
                reader.request()
                yield item
            else:
                yield item
                reader.request()
    finally:
        reader.stop()
        reader.thread.join(LEAVING_SECONDS)
        if reader.thread.is_alive():
            _left_behind[id(source)] = reader.thread
