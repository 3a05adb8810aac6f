"""An Iceberg table that someone else writes. Each snapshot of its main branch that changes the data is a version."""

from bisect import bisect_left
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

from dq_platform.connectors.iceberg import iceberg_snapshot, open_table
from dq_platform.lake.snapshot import Snapshot
from dq_platform.model.errors import DqError, Unreadable
from dq_platform.model.records import Version
from dq_platform.model.watched_sources import IcebergSource
from dq_platform.tables.watched.base import Look
from dq_platform.tables.watched.files import FilesTable
from dq_platform.validation.in_place.file_rows import reads_whole_columns

_GONE = "gone"


def _prefix(table: Any) -> str:
    # The start of a time-ordered UUID would be the same for a table that is made again at once.
    return f"{str(table.metadata.table_uuid)[-8:]}-v"


def _number(text: str) -> int | None:
    return int(text) if text.lstrip("-").isdecimal() else None


def _is_compaction(snapshot: Any) -> bool:
    return bool(snapshot.summary and snapshot.summary.operation.value == "replace")


def _changes(table: Any, steps: list[Any]) -> list[Any]:
    """Those of a run of snapshots that gave readers other rows.

    One transaction may add several, as pyiceberg's `overwrite` does, and readers see only its last.
    """
    metadata = table.metadata
    commits = sorted([*(it.timestamp_ms for it in metadata.metadata_log), metadata.last_updated_ms])
    found, has_changed = [], False
    for step, following in zip_longest(steps, steps[1:]):
        has_changed |= not _is_compaction(step)
        at = bisect_left(commits, step.timestamp_ms)
        # The log may not go back far enough to tell.
        was_seen = not following or not 0 < at < len(commits) or commits[at] < following.timestamp_ms
        if has_changed and (was_seen or commits[at] == step.timestamp_ms):
            found.append(step)
            has_changed = False
    return found


class WatchedIceberg(FilesTable):
    """Its pins are snapshot ids. A sighting's stamp is a snapshot's id, a colon and a schema's."""

    @property
    def source(self) -> IcebergSource:
        """Its settings."""
        assert isinstance(self.dataset.source, IcebergSource)
        return self.dataset.source

    def _open(self) -> Any | None:
        return open_table(self.source, self.folder)

    def snapshot(self, version: Version) -> Snapshot:
        seen = self.record.versions.last_sighting(version=version.id)
        if not (table := self._open()) or not version.id.startswith(_prefix(table)):
            raise Unreadable("The table has been dropped.")
        id, _, schema = (seen.stamp if seen else version.source.split()[-1]).partition(":")
        return iceberg_snapshot(table, _number(id), _number(schema))

    def describe(self) -> str:
        if not (table := self._open()):
            raise DqError(f"the catalog has no table {self.source.table}")
        return f"{self.source.table} is at snapshot {table.metadata.current_snapshot_id}"

    def scan(self, pin: int | None) -> object | None:
        """It has the columns that it had when it was promoted. A change to those needs no new snapshot."""
        seen = (
            self.record.versions.last_sighting(version=it.version) for it in self.record.decisions.promotions()[::-1]
        )
        stamp = next((each.stamp for each in seen if each and each.stamp.startswith(f"{pin}:")), "") if pin else ""
        return iceberg_snapshot(table, pin, _number(stamp.partition(":")[2])) if (table := self._open()) else None

    as_arrow = scan

    def is_kept(self, pin: int, version: str) -> bool:
        if not (table := self._open()):
            raise DqError(f"The catalog has no table {self.source.table}.")
        # Files are removed only once the snapshots that have them have expired.
        return bool(table.snapshot_by_id(pin))

    def discover(self, look: Look) -> None:
        last = self._last_here()
        if not (table := self._open()):
            if not last:
                raise DqError(f"The catalog has no table {self.source.table}.")
            if not last.version.startswith(_GONE):
                self._add(f"{_GONE}-v{self._next_number()}", "no table", look, "")
            return
        is_known = bool(last and last.version.startswith(_prefix(table)))
        seen, _, schema = last.stamp.partition(":") if last and is_known else ("", "", "")
        steps, schema_now = self._since(table, _number(seen)) if is_known else [], str(table.metadata.current_schema_id)
        newest, current = table.current_snapshot(), last.version if last else ""
        changes = _changes(table, steps)
        steps = [it for it in steps if it in changes or _is_compaction(it)]
        # A rollback, a new table or new columns give one version, as does a run of commits that would each cost a scan.
        is_in_line = is_known and (steps or _number(seen) == table.metadata.current_snapshot_id)
        if not is_in_line or schema != schema_now or (changes[1:] and reads_whole_columns(self.dataset)):
            steps = changes = [newest]
        for each in steps:
            id = each.snapshot_id if each else "none"
            if each in changes:
                current = f"{_prefix(table)}{self._next_number()}"
                made_at = datetime.fromtimestamp(each.timestamp_ms / 1000, UTC) if each else None
                self._add(current, f"snapshot {id}", look, f"{id}:{schema_now}", made_at)
            else:
                self.record.versions.add(current, None, None, {self.origin: f"{id}:{schema_now}"})
        self._renew(look)

    @staticmethod
    def _since(table: Any, seen: int | None) -> list[Any]:
        """The snapshots that lead from one to the current one, oldest first. None lead there after a rollback."""
        found, step = [], table.current_snapshot()
        while step and step.snapshot_id != seen:
            found.append(step)
            if step.parent_snapshot_id == seen:
                return found[::-1]
            step = table.snapshot_by_id(step.parent_snapshot_id)
        return []
