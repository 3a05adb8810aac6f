"""Progress reports from long work. Nothing is shown unless the command line listens."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("progress", default=None)


def tracked(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yields the items, and tells the listener, if there is one, which of `total` has been reached."""
    report = listener.get()
    for done, item in enumerate(items, 1):
        if report:
            report(label, done, total)
        yield item
