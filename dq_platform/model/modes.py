"""The modes of a table, as far as they can be told without opening it: which versions make up what readers see."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Mode(ABC):
    """How a series of versions becomes one table."""

    name: str
    updates_rows = False
    """Whether a version may change or delete single rows of earlier ones."""

    @abstractmethod
    def in_effect(self, versions: Sequence[T]) -> list[T]:
        """Those of these versions, given oldest first, that would make up the table once all were promoted."""

    @property
    def keeps_rows(self) -> bool:
        """Whether a version's rows stay when the next is promoted."""
        return self.outlasts("a version", ["the next"])

    def outlasts(self, version: T, later: Sequence[T]) -> bool:
        """Whether a version would still be part of the table after these later ones were promoted."""
        return len(self.in_effect([version, *later])) > len(self.in_effect(later))


class Append(Mode):
    """Every version adds its rows."""

    name = "append"

    def in_effect(self, versions: Sequence[T]) -> list[T]:
        return list(versions)


class Merge(Append):
    """Every version is a set of changes, which stay on record after later ones have taken their place."""

    name = "merge"
    updates_rows = True


class Replace(Mode):
    """Every version is a snapshot, which takes the place of the one before it."""

    name = "replace"

    def in_effect(self, versions: Sequence[T]) -> list[T]:
        return list(versions[-1:])


class External(Replace):
    """Every version is a commit to a table that someone else writes."""

    name = "watched"


MODES: dict[str, Mode] = {mode.name: mode for mode in (Append(), Merge(), Replace(), External())}
