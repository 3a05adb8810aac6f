"""A Delta table that someone else writes. Each commit that changes the data is a version."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dq_platform.lake.listing import entry_for
from dq_platform.lake.location import Location
from dq_platform.lake.outages import raise_if_outage
from dq_platform.lake.snapshot import Snapshot, TableFile, read_parquet
from dq_platform.model.errors import DqError, Unreadable
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import Version, commit_number
from dq_platform.record.versions import Sighting
from dq_platform.tables.delta_log import LogEntry, log_file, open_table
from dq_platform.tables.watched.base import Look
from dq_platform.tables.watched.files import FilesTable
from dq_platform.validation.in_place.file_rows import reads_whole_columns

# A table that has disappeared gets one more version, which cannot be read.
_GONE = "gone-v"
_STAMP = re.compile(r"([0-9]{1,10})(?::[0-9a-f]*)?")


def _prefix(table: DeltaTable) -> str:
    """What the ids of a table's versions start with. One that is dropped and made again gets another."""
    return f"{str(table.metadata().id)[:8]}-v"


def _digest(file: Location) -> str:
    return hashlib.sha256(content).hexdigest()[:16] if (content := file.content()) else ""


def _file(table: Location, path: str) -> Location:
    """A path in the log is a URI, and a shallow clone's lead out of the table."""
    if "://" in path or path.startswith("file:"):
        return Location(unquote(path).replace("s3a://", "s3://", 1).removeprefix("file:").removeprefix("//"))
    return table / unquote(path)


@lru_cache(maxsize=1)
def _kept_rows(table: Location, id: str, version: int) -> dict[str, pa.Array]:
    """For each file with a deletion vector, by its name, whether each of its rows stays."""
    vectors = pa.RecordBatchReader.from_stream(DeltaTable(table.url, version, table.storage_options).deletion_vectors())
    return {_file(table, it["filepath"].as_py()).uri: it["selection_vector"].values for it in _records(vectors)}


def _records(batches: pa.RecordBatchReader) -> Iterator[Any]:
    return (row for batch in batches for row in batch.to_struct_array())


@dataclass(frozen=True)
class _DeltaFile:
    """Reads one data file as the table's readers see it."""

    file: Location
    schema: pa.Schema
    stored_as: Mapping[str, str]
    constants: Mapping[str, Any]
    vectors_of: tuple[Location, str, int] | None

    def exists(self) -> bool:
        return self.file.size() is not None

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        fields = [self.schema.field(name).with_nullable(True) for name in names]
        constants = {it.name: pa.scalar(self.constants[it.name], it.type) for it in fields if it.name in self.constants}
        start = 0
        for rows in read_parquet(self.file, fields, self.stored_as, constants):
            if self.vectors_of:  # a vector ends at its last deleted row
                stays = _kept_rows(*self.vectors_of)[self.file.uri].slice(start, len(rows))
                start, rest = start + len(rows), pa.repeat(True, len(rows) - len(stays))
                rows = rows.append_column("", pa.nulls(len(rows))).filter(pa.concat_arrays([stays, rest])).select(names)
            yield rows


def delta_snapshot(location: Location, table: DeltaTable) -> Snapshot:
    """The columns and the data files of a Delta table at the version that is loaded."""
    fields, schema = json.loads(table.schema().to_json())["fields"], pa.schema(table.schema().to_arrow())
    kinds = [
        it["type"] if isinstance(it["type"], str) else f"{it['type']['type']} {fingerprint(it['type'])[:6]}"
        for it in fields
    ]
    stored_as = {it["name"]: it["metadata"].get("delta.columnMapping.physicalName", it["name"]) for it in fields}
    named = {stored: name for name, stored in stored_as.items()} | {name: name for name in stored_as}
    integers, id = [it.name for it in schema if pa.types.is_integer(it.type)], str(table.metadata().id)
    actions, files = pa.table(table.get_add_actions()), []
    for add in actions.select([name for name in actions.column_names if name != "null_count"]).to_pylist():
        vector, values = add.get("deletion_vector"), {named[k]: v for k, v in (add.get("partition") or {}).items()}
        file = _DeltaFile(
            _file(location, add["path"]), schema, stored_as, values, (location, id, table.version()) if vector else None
        )
        least, most = ({named.get(k): v for k, v in (add.get(end) or {}).items()} for end in ("min", "max"))
        ranges = {name: (least[name], most[name]) for name in integers if None not in (least.get(name), most.get(name))}
        rows = None if add["num_records"] is None else add["num_records"] - (vector["cardinality"] if vector else 0)
        name = fingerprint([add["path"], add["size_bytes"], str(vector), str(values)])
        files.append(TableFile(name, rows, file.read, file.exists, ranges))
    mapped = {name: stored for name, stored in stored_as.items() if name != stored}
    return Snapshot(schema, kinds, files, fingerprint([id, mapped]))


class WatchedDelta(FilesTable):
    """Its pins are Delta versions."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.location = Location(self.origin)

    def _open(self, number: int) -> DeltaTable | None:
        try:
            return open_table(self.location, number)
        except DeltaError as error:
            raise_if_outage(error)
            if log_file(self.location, number).size() is not None and log_file(self.location, 0).size() is not None:
                raise
            return None

    def _stamp(self, number: int) -> str:
        """A commit's number and digest. A table that is put back from a copy gives other commits the same numbers."""
        return f"{number}:{_digest(log_file(self.location, number))}"

    def _has_commit(self, stamp: str) -> bool:
        """Whether the commit of that number, if the log still has it, is the one that was seen."""
        number, _, digest = stamp.partition(":")
        return not digest or _digest(log_file(self.location, int(number))) in (digest, "")

    def snapshot(self, version: Version) -> Snapshot:
        seen = self.record.versions.last_sighting(version=version.id)
        stamp = _STAMP.fullmatch(seen.stamp if seen else str(commit_number(version.id)))
        table = self._open(int(stamp[1])) if stamp and self._has_commit(stamp[0]) else None
        if not table or not version.id.startswith(_prefix(table)):
            raise Unreadable("The table has been dropped, or its log no longer has this commit.")
        return delta_snapshot(self.location, table)

    def describe(self) -> str:
        if not (table := open_table(self.location)):
            raise DqError(f"{self.location} is not a Delta table")
        return f"{self.location} is at version {table.version()}"

    def is_kept(self, pin: int, version: str) -> bool:
        if not (newest := open_table(self.location)):
            raise DqError(f"There is no Delta table at {self.location}.")
        if not self._goes_on_from(newest, self.record.versions.last_sighting(version=version)):
            return False
        if newest.version() == pin:
            return True
        if not (pinned := self._open(pin)):
            return False
        in_use = {each.id for each in delta_snapshot(self.location, newest).files}
        return all(each.id in in_use or each.exists() for each in delta_snapshot(self.location, pinned).files)

    def _goes_on_from(self, table: DeltaTable, seen: Sighting | None) -> bool:
        """Whether this is the table that was seen, with no commit taken back."""
        if not (seen and seen.version.startswith(_prefix(table))):
            return False
        return int(seen.stamp.partition(":")[0]) <= table.version() and self._has_commit(seen.stamp)

    def _unseen(self, last: Sighting | None) -> tuple[str, range, bool]:
        """The commits to look at, and whether they follow the last one. If not, only the current one counts."""
        if (table := open_table(self.location)) is None:
            if last is None:
                raise DqError(f"There is no Delta table at {self.location}.")
            return _GONE, range(0 if last.version.startswith(_GONE) else 1), False
        follows = self._goes_on_from(table, last)
        start = int(last.stamp.partition(":")[0]) + 1 if last and follows else table.version()
        return _prefix(table), range(start, table.version() + 1), follows

    def _changes_data(self, number: int) -> bool:
        entry = LogEntry.read(self.location, number)
        return not entry or entry.changes_rows or any("metaData" in action for action in entry.actions)

    def discover(self, look: Look) -> None:
        last = self._last_here()
        (prefix, numbers, follows), current = self._unseen(last), last.version if last else ""
        changes = [it for it in numbers if not follows or self._changes_data(it)]
        # Where each version would cost a scan of whole columns, only the newest is worth one.
        start = changes[-1] if changes[1:] and reads_whole_columns(self.dataset) else numbers.start
        for number in range(start, numbers.stop):
            if number in changes:
                current, file = f"{prefix}{number}", entry_for(log_file(self.location, number), self.s3)
                made_at = datetime.fromtimestamp(file.modified, UTC) if file else None
                self._add(current, f"commit {number}", look, self._stamp(number), made_at)
            else:
                self.record.versions.add(current, None, None, {self.origin: self._stamp(number)})
        self._renew(look)
