"""A Delta table that this platform writes.

Commit point: each Delta commit. It says what it was made for, and a promotion names its judgement, so after a crash
the table itself tells what happened. No commit is retried on a newer snapshot: what another program has done in
between must be looked at first.
"""

import json
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from dq_platform.engines.threads import threaded
from dq_platform.expressions.types import Type
from dq_platform.lake import schemas
from dq_platform.lake.location import Location, arrow_schema
from dq_platform.model.columns import LINEAGE, VERSION_COLUMN
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.records import DataFile
from dq_platform.readers.spans import ParallelMap
from dq_platform.tables.delta_log import APPLICATION, LogEntry, log_file, open_table
from dq_platform.tables.log_copy import LogCopy
from dq_platform.tables.statistics import is_too_long, statistics_of

PUBLISH, RETRACT, ADOPT, UNDO, UPKEEP = "publish", "retract", "adopt", "undo", "upkeep"
ERASE, REPROCESS = "erase", "reprocess"
_STATISTICS_COLUMNS = "delta.dataSkippingStatsColumns"
_OF_INTEREST = (
    rf"^(path|size_bytes|num_records|partition\..*|\w+\.{VERSION_COLUMN}|min\.(ingestion_timestamp|source_row))$"
)
_PROPERTIES = {
    # Opening a table reads every commit since the last checkpoint, which on S3 is a request each.
    "delta.checkpointInterval": "10",
    # Delta would forget versions after 30 days, pinned or not.
    "delta.enableExpiredLogCleanup": "false",
    # By default only 32 columns get statistics, and `source_file_id` comes last.
    "delta.dataSkippingNumIndexedCols": "-1",
}


class Overtaken(DqError):
    """Another program committed to the table after this one had read it."""


@dataclass(frozen=True)
class StoredFile:
    """One data file of the table."""

    name: str
    """Its path from the table's folder."""
    size: int
    rows: int
    partition: dict[str, str | None]
    versions: tuple[str, str] | None
    """The least and the greatest `source_file_id` in it, if the log has them."""
    written: tuple[float, int]
    """Sorts files in the order in which their rows came."""
    has_sound_statistics: bool

    def may_hold(self, version: str) -> bool:
        """Whether the statistics leave it open that it has rows of this version."""
        return not self.versions or self.versions[0] <= version <= self.versions[1]

    @property
    def only_version(self) -> str | None:
        """The version that all of its rows came in, if the statistics show that."""
        return self.versions[0] if self.versions and self.versions[0] == self.versions[1] else None


def _stored_file(action: dict[str, Any], partitions: Sequence[str]) -> StoredFile:
    least, greatest = action.get(f"min.{VERSION_COLUMN}"), action.get(f"max.{VERSION_COLUMN}")
    came, is_labelled = action.get("min.ingestion_timestamp"), action.get(f"null_count.{VERSION_COLUMN}") == 0
    return StoredFile(
        unquote(action["path"]),
        action["size_bytes"],
        action["num_records"] or 0,
        {name: None if (part := action[f"partition.{name}"]) is None else str(part) for name in partitions},
        (least, greatest) if least and greatest and is_labelled else None,
        (came.timestamp() if came else 0, action.get("min.source_row") or 0),
        least is not None and not any(map(is_too_long, action.values())),
    )


def _as_stored(added: AddAction, partitions: Sequence[str]) -> StoredFile:
    """A file that we have added, as the log now gives it."""
    stated = json.loads(added.stats)
    action = {"path": added.path, "size_bytes": added.size, "num_records": stated["numRecords"]}
    by_prefix = {"min": stated["minValues"], "max": stated["maxValues"], "null_count": stated["nullCount"]}
    for prefix, values in (by_prefix | {"partition": added.partition_values}).items():
        action |= {f"{prefix}.{name}": value for name, value in values.items()}
    if came := action.get("min.ingestion_timestamp"):
        action["min.ingestion_timestamp"] = datetime.fromisoformat(came)
    return _stored_file(action, partitions)


def _in_order(files: Iterable[StoredFile]) -> list[StoredFile]:
    return sorted(files, key=lambda file: file.written)


def _with_statistics(names: Sequence[str], private: Collection[str]) -> dict[str, str]:
    """The property that keeps other writers, delta-rs among them, from putting private values in the log."""
    quoted = (f"`{name.replace('`', '``')}`" for name in names if name not in private)
    return {_STATISTICS_COLUMNS: ",".join(quoted)}


@dataclass(frozen=True)
class _Metadata:
    """What adding and removing files leaves as it is."""

    schema: pl.Schema
    partitions: list[str]
    properties: dict[str, str]
    is_plain: bool


class DeltaStore:
    """One snapshot of such a table, which moves on with each of its own commits. `private` names the pii columns."""

    def __init__(self, location: Location, private: Collection[str] = (), version: int | None = None) -> None:
        self.location, self._private = location, private
        self._copy = None if location.is_local or version is not None else LogCopy(location)
        self._options, self._table = location.storage_options, None if self._copy else open_table(location, version)
        self._on_copy: DeltaTable | None = None
        self.version: int = self._copy.listed if self._copy else self._table.version() if self._table else -1
        """The Delta version, which is -1 before there is a table."""

    @property
    def exists(self) -> bool:
        """Whether there is a table."""
        return self.version >= 0

    @property
    def table(self) -> DeltaTable | None:
        """delta-rs's handle, which is opened again once its credentials have been renewed."""
        if self.exists and (self._table is None or self._options != self.location.storage_options):
            self._options, self._table = self.location.storage_options, open_table(self.location, self.version)
        if self._table and self._table.version() != self.version:
            self._table.load_as_version(self.version)
        return self._table

    def catch_up(self) -> None:
        """Has an open handle read the last commit now, and not when the next is to be made."""
        if self._table:
            _ = self.table

    @property
    def _log(self) -> DeltaTable:
        """A handle for what needs only the log, and no data file."""
        if self._copy and not (self._on_copy and log_file(self._copy.location, self.version).exists()):
            try:
                self._on_copy = open_table(self._copy.location, self.version)
            except DeltaError:
                self._on_copy = None
            if not self._on_copy:  # temporary files may be deleted at any time
                self._copy = None
        return self._on_copy if self._copy and self._on_copy else self._open

    def _read(self, version: int) -> LogEntry | None:
        return (self._copy and LogEntry.read(self._copy.location, version)) or LogEntry.read(self.location, version)

    def at(self, version: int) -> "DeltaStore":
        """The same table at another version."""
        return self if version == self.version else DeltaStore(self.location, self._private, version)

    @cached_property
    def _entry(self) -> LogEntry | None:
        return self._read(self.version) if self.exists else None

    def is_newest(self) -> bool:
        """Whether the log is known to end still with the same commit. That is far cheaper than opening the table."""
        seen = vars(self).get("_entry")
        has_next = seen and log_file(self.location, self.version + 1).content() is not None
        return bool(seen and not has_next and seen == LogEntry.read(self.location, self.version))

    @cached_property
    def last_judgement(self) -> int | None:
        """The judgement that was promoted last."""
        if self._entry and self._entry.judgement:
            return self._entry.judgement
        return self._log.transaction_version(APPLICATION) if self.exists else None

    @cached_property
    def _metadata(self) -> _Metadata:
        if not self.exists:
            return _Metadata(pl.Schema(), [], {}, True)
        table = self._log
        schema, stated = pl.DataFrame(pa.schema(table.schema().to_arrow()).empty_table()).schema, table.metadata()
        is_plain = table.protocol().min_reader_version == 1
        return _Metadata(schema, stated.partition_columns, stated.configuration, is_plain)

    @property
    def partitions(self) -> list[str]:
        """The partition columns."""
        return self._metadata.partitions

    @property
    def schema(self) -> pl.Schema:
        """All columns, with their types."""
        return self._metadata.schema

    @property
    def columns(self) -> dict[str, Type]:
        """The columns that are served, less the platform's own."""
        own = {*LINEAGE, *self.partitions}
        found = {name: schemas.type_of(kind) for name, kind in self.schema.items() if name not in own}
        for name in (name for name, kind in found.items() if kind is None):
            raise UsageError(
                f"Another program has given {self.location} the column {name}, of a type that no dataset can declare "
                f"({self.schema[name]}). `dq table undo DATASET --reason REASON` takes it back."
            )
        return {name: kind for name, kind in found.items() if kind}

    @property
    def is_plain(self) -> bool:
        """Whether its Parquet files are its rows, with no deletion vectors or column mapping to apply."""
        return self._metadata.is_plain

    @cached_property
    def files(self) -> list[StoredFile]:
        """Its data files, in the order in which their rows came."""
        actions = pl.DataFrame(self._log.get_add_actions(flatten=True) if self.exists else None)
        if actions.is_empty():
            return []
        wanted = actions.select(pl.selectors.matches(_OF_INTEREST) | pl.selectors.decimal())
        return _in_order(_stored_file(action, self.partitions) for action in wanted.iter_rows(named=True))

    def missing_files(self) -> list[str]:
        """The data files that are not there as the log describes them."""
        present = self.location.sizes(without="_delta_log")
        return [file.name for file in self.files if present.get(file.name) != file.size]

    def _commit(self, purpose: str, change: Callable[..., object], judgement: int | None = None) -> int:
        """Calls `change` with the commit's properties. Returns the Delta version, unchanged if it did nothing."""
        before, claims = self.version, [Transaction(APPLICATION, judgement)] if judgement else None
        # Only promotions are frequent. Any other commit is made on the table itself, and outdates the copy.
        self._copy = self._copy if judgement else None
        try:
            change(commit_properties=CommitProperties({APPLICATION: purpose}, 0, claims))
            if self._copy:
                self._copy.push(before + 1)
        except BaseException as error:
            self._copy = None
            if not isinstance(error, Exception):
                raise
            # The commit may have landed although its answer, or the checkpoint after it, did not.
            landed = LogEntry.read(self.location, before + 1)
            if not landed or (landed.purpose, landed.judgement) != (purpose, judgement):
                if landed and isinstance(error, CommitFailedError):
                    raise Overtaken(f"Another writer has just committed to {self.location}. Try again.") from None
                raise
        made = self._read(before + 1)
        if judgement or (made and made.purpose == purpose):
            log_file(self.location, before + 1).sync()
            # Catching up is quicker than opening, but other commits may be followed by a rewriting of the log.
            self._table = self._table if judgement and self.location.is_local else None
            self.version, self._on_copy, self._entry = before + 1, None, made
            for name in ("files", "_metadata", "last_judgement"):
                vars(self).pop(name, None)
        return self.version

    def _adding(
        self, files: Sequence[DataFile | StoredFile], parallel: ParallelMap = threaded, changes_rows: bool = True
    ) -> list[AddAction]:
        found = parallel(partial(statistics_of, private=self._private), [self.location / it.name for it in files])
        return [
            AddAction(file.name, file.size, file.partition, int(time.time() * 1000), changes_rows, statistics)
            for file, statistics in zip(files, found, strict=True)
        ]

    def write(
        self,
        files: Sequence[DataFile | StoredFile],
        schema: pl.Schema,
        partitions: list[str],
        *,
        keeps_rows: bool,
        removed: Sequence[StoredFile] = (),
        judgement: int | None = None,
        purpose: str = RETRACT,
        parallel: ParallelMap = threaded,
    ) -> int:
        """Commits files that are in the table's folder. With a judgement, that is its promotion.

        If it `keeps_rows`, only the `removed` files go.
        """
        wanted = Schema.from_arrow(arrow_schema(schema))
        additions = self._adding(files, parallel)
        removals = [RemoveAction(it.name, True, int(time.time() * 1000), it.size, it.partition) for it in removed]
        actions: list[Any] = [*additions, *removals]
        if self.exists and keeps_rows and (added := [f for f in wanted.fields if f.name not in self.schema]):
            self._commit(UPKEEP, lambda **how: self._open.alter.add_columns(added, **how))

        if keeps_rows or set(schema) == set(self.schema):
            self.hide_private_columns()

        def change(**how: Any) -> None:
            if self.exists and keeps_rows:
                (log := self._log).create_write_transaction(actions, "append", log.schema(), partitions, **how)
            elif self.exists and self.partitions == partitions:
                self._log.create_write_transaction(actions, "overwrite", wanted, partitions, **how)
            else:
                self._copy = None
                hiding = _with_statistics(list(schema), {*self._private, *partitions}) if self._private else {}
                how |= {"configuration": _PROPERTIES | hiding, "storage_options": self.location.storage_options}
                mode: Any = "overwrite" if self.exists else "error"
                create_table_with_add_actions(self.location.url, wanted, actions, mode, partitions, **how)

        if not (self.exists and keeps_rows):
            return self._commit(PUBLISH if judgement else purpose, change, judgement)
        # What such a commit leaves is known without reading the log again.
        gone, before, metadata = {file.name for file in removed}, self.version, self._metadata
        kept = [file for file in self.files if file.name not in gone]
        if self._commit(PUBLISH if judgement else purpose, change, judgement) > before:
            self.files, self._metadata = _in_order([*kept, *(_as_stored(it, partitions) for it in additions)]), metadata
        return self.version

    @property
    def _open(self) -> DeltaTable:
        if not (table := self.table):
            raise DqError(f"{self.location} has gone while it was being used.")
        return table

    def _configure(self) -> None:
        present = self._metadata.properties
        hides = self._private or _STATISTICS_COLUMNS in present
        wanted = _PROPERTIES | (
            _with_statistics(list(self.schema), {*self._private, *self.partitions}) if hides else {}
        )
        if other := {name: value for name, value in wanted.items() if present.get(name) != value}:
            self._commit(UPKEEP, lambda **how: self._open.alter.set_table_properties(other, **how))

    def hide_private_columns(self) -> None:
        """Brings the table's list of columns with statistics up to date, if any column is or was private."""
        if self.exists and (self._private or _STATISTICS_COLUMNS in self._metadata.properties):
            self._configure()

    def mend_statistics(self) -> None:
        """States them again for files that have none, or in which delta-rs has rounded a long decimal."""
        if actions := self._adding([it for it in self.files if not it.has_sound_statistics], changes_rows=False):
            self._configure()
            how = "append", self._open.schema(), self.partitions
            self._commit(UPKEEP, lambda **more: self._open.create_write_transaction([*actions], *how, **more))

    def delete(self, version: str) -> int:
        """Takes out the rows of one version."""
        self._configure()
        return self._commit(RETRACT, lambda **how: self._open.delete(f"{VERSION_COLUMN} = {_text(version)}", **how))

    def adopt(self, strangers: Collection[str | None], version: str) -> int:
        """Gives a version to the rows that have none, or one of these."""
        named = ", ".join(_text(each) for each in strangers if each is not None) or "NULL"
        rows = f"{VERSION_COLUMN} IS NULL OR {VERSION_COLUMN} IN ({named})"
        self._configure()
        return self._commit(
            ADOPT, lambda **how: self._open.update({VERSION_COLUMN: _text(version)}, predicate=rows, **how)
        )

    def restore(self, version: int) -> None:
        """Makes the table what it was at an earlier version."""
        self._commit(UNDO, lambda **how: self._open.restore(version, protocol_downgrade_allowed=True, **how))

    def compact(self, target_bytes: int) -> int:
        """Joins small files into larger ones. Returns how many it joined."""
        self._configure()
        before = {file.name for file in self.files}
        self._commit(UPKEEP, lambda **how: self._open.optimize.compact(target_size=target_bytes, **how))
        return len(before - {file.name for file in self.files})


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
