"""Strays: the dataset names under which a dataset's sinks may have rows that no shipment on its record accounts for."""

from collections.abc import Collection

from dq_platform.record.database import Database
from dq_platform.record.notes import Notes

_LEFT, _CLEARED = "strays_left", "strays_cleared"


class Strays:
    """Reads and records them. They hold under every `schema_v`."""

    def __init__(self, database: Database, dataset: str) -> None:
        self._notes = Notes(database, dataset)

    def add(self, names: Collection[str]) -> None:
        """Records that any sink of the dataset may have such rows."""
        if names:
            self._notes.add(_LEFT, names=sorted(names))

    def in_sink(self, sink: str) -> set[str]:
        """The names that have yet to be taken out of the sink of this identity."""
        names = set[str]()
        for note in self._notes.of(_LEFT, _CLEARED):
            names = set() if note.detail.get("sink") == sink else names.union(note.detail.get("names", ()))
        return names

    def clear(self, sink: str) -> None:
        """Records that the sink of this identity has none."""
        self._notes.add(_CLEARED, sink=sink)
