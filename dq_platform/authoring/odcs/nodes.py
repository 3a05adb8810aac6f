"""A contract that remembers which of its parts were carried over. Whatever nobody takes is listed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from dq_platform.authoring.validation import show
from dq_platform.model.fields import Path

NO_PLACE = "a dataset has no place for this"


@dataclass(frozen=True)
class Omission:
    """A part of a contract that was not carried over, and why."""

    path: Path
    reason: str


class ContractNode:
    """One part of a contract, which remembers whether it was taken into a dataset or left out.

    Reading a node does not take it. A missing key gives a node whose value is None.
    """

    def __init__(self, value: Any, path: Path = ()) -> None:
        self.value, self.path = value, path
        self._taken = False
        self._reason: str | None = None
        steps = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        self.children: dict[str | int, ContractNode] = {
            step: ContractNode(child, (*path, step)) for step, child in steps
        }

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "ContractNode":
        return self.children.get(key, ContractNode(None, (*self.path, key)))

    def __iter__(self) -> Iterator["ContractNode"]:
        return iter(self.children.values() if isinstance(self.value, list) else ())

    @property
    def text(self) -> str:
        """The value if it is text, and otherwise empty."""
        return self.value if isinstance(self.value, str) else ""

    @property
    def word(self) -> str:
        """The text, trimmed and in lower case."""
        return self.text.strip().lower()

    @property
    def number(self) -> Decimal:
        """The value as a number. Raises ValueError if it is none."""
        if not re.fullmatch(r"[-+]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(e[-+]?[0-9]{1,2})?", self.word):
            raise ValueError("expected a number")
        return Decimal(self.word)

    def take(self) -> Any:
        """Marks the node as carried over, and returns its value."""
        self._taken = True
        return self.value

    def take_text(self) -> str | None:
        """Takes the node and returns its value, only if that is text."""
        return self.take() if isinstance(self.value, str) else None

    def take_flag(self) -> bool:
        """Whether the value is `true`. The node is taken if it is `true` or `false`."""
        return self.word in ("true", "false") and self.take().strip().lower() == "true"

    def leave(self, reason: str) -> None:
        """Marks the whole node as left out for this reason, even if it or its parts were taken."""
        self._reason = reason

    @contextmanager
    def left_on_error(self) -> Iterator[None]:
        """Catches a ValueError in the block, and leaves the node out with that as the reason."""
        try:
            yield
        except ValueError as error:
            self.leave(str(error))

    def _is_touched(self) -> bool:
        return self._taken or bool(self._reason) or any(child._is_touched() for child in self.children.values())

    def omissions(self) -> Iterator[Omission]:
        """Yields the outermost parts that were left out or never taken."""
        if self._reason or not self._is_touched():
            yield Omission(self.path, self._reason or NO_PLACE)
        elif not self._taken:
            for child in self.children.values():
                yield from child.omissions()


def listing(omissions: Iterable[Omission]) -> list[str]:
    """The omissions as lines of text, grouped by reason. Paths that differ only in their last index share a line."""
    groups: dict[str, dict[tuple[Path, Path], list[str]]] = {}
    for omission in sorted(omissions, key=lambda each: each.reason == NO_PLACE):
        path = omission.path
        at = max((at for at, step in enumerate(path) if isinstance(step, int)), default=len(path))
        groups.setdefault(omission.reason, {}).setdefault((path[:at], path[at + 1 :]), []).extend(
            map(str, path[at : at + 1])
        )
    lines = []
    for reason, paths in groups.items():
        lines.append(f"{reason}:")
        for (before, after), indexes in paths.items():
            index = f"[{','.join(indexes)}]" if indexes else ""
            lines.append(f"  {show(before)}{index}{'.' if after else ''}{show(after)}")
    return lines
