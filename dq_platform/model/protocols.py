"""Says what plugins do. A source, a processor or a sink is built from its settings and the project's folder."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

if TYPE_CHECKING:
    import pyarrow as pa

ReadFile = Callable[[BinaryIO], Iterable[Any]]
"""Gives the rows of an open file as Arrow record batches, which all have the same schema."""


@dataclass(frozen=True)
class Since:
    """Where an extract starts: rows whose `column` is below `value` are not needed."""

    column: str
    value: Any


@dataclass(frozen=True)
class Shipment:
    """What one call of a sink brings."""

    dataset: str
    version: str
    """The version whose rows these are. With `replaces` it is the newest that is served, or empty if none is."""
    schema: "pa.Schema"
    """The served columns, and last `source_file_id`: the version that each row came in."""
    replaces: bool
    """These are all the rows that are served, so those of earlier shipments must go."""
    served: frozenset[str] | None = None
    """When a sink that keeps versions apart is being refilled: the only versions that it may keep."""
    removed: "pa.Table | None" = None
    """For a sink that takes changes: the keys of the rows that must go before these are added."""


class Source(Protocol):
    """Gives the rows of a new version."""

    def read(self, since: Since | None) -> "Iterable[pa.RecordBatch]":
        """Gives at least one batch, if only an empty one with the columns. Types may differ from batch to batch."""


class Processor(Protocol):
    """Computes columns from other columns."""

    def process(self, batch: "pa.RecordBatch") -> "pa.RecordBatch":
        """Gives one row for each row, in order. It may be called from several threads, and again for the same rows."""


class Sink(Protocol):
    """Takes served rows out of the lake."""

    def write(self, shipment: Shipment, batches: "Iterator[pa.RecordBatch]") -> None:
        """Writes all or nothing. After a crash the same shipment comes again, and must then change nothing."""
