"""A watched table that is made of Parquet files. Readers get a whole snapshot, so a version is one."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from dq_platform.checks.plan import compile_plan
from dq_platform.engines.base import Relation
from dq_platform.gate.rulings import standard_of
from dq_platform.lake.results import StoredResults
from dq_platform.lake.snapshot import Snapshot
from dq_platform.model.errors import Undecided, Unreadable
from dq_platform.model.records import Effect, Judgement, Verdict, Version
from dq_platform.readers.renames import refuse_renamed
from dq_platform.record.partitions import KnownPartitions
from dq_platform.tables.watched.base import Look, WatchedTable
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.in_place.file_rows import FileRows, TypedFiles
from dq_platform.validation.in_place.validator import InPlaceValidator
from dq_platform.validation.validator import Validated, Validator

VACUUMED = "This commit's files have been vacuumed."


class FilesTable(WatchedTable):
    """Judges a snapshot from the stored results of its files, and reads only those that have none."""

    @abstractmethod
    def snapshot(self, version: Version) -> Snapshot:
        """A snapshot with a version's rows, whose own files may have been compacted away. Raises Unreadable."""

    def _is_outdated(self, look: Look) -> bool:
        """Whether the newest version was judged by other columns or rules than it would be now."""
        newest = self._newest()[1]
        return bool(newest and newest.standard not in ("", standard_of(look.in_force)))

    def _renew(self, look: Look) -> None:
        """Has the newest version arrive again if it is outdated, since its rows may stay for good."""
        if self._is_outdated(look) and (last := self.record.versions.last_sighting()):
            version = self.record.versions.get(last.version)
            self._add(version.id, version.source, look, last.stamp, version.stored_at or version.arrived_at)

    @contextmanager
    def _rows(self, validator: Validator, snapshot: Snapshot, version: Version, is_past: bool) -> Iterator[FileRows]:
        results = StoredResults(self.lake.results(self.dataset.name), keeps_others=is_past)
        with ExitStack() as resources:
            try:
                yield FileRows(validator, snapshot, results, version.arrived_at, resources)
            except FileNotFoundError:
                if all(each.exists() for each in snapshot.files):
                    raise
                raise Unreadable(VACUUMED) from None

    def validate(self, validator: Validator, version: Version) -> Validated:
        return self._validate(validator, version, None)

    def _validate(self, validator: Validator, version: Version, snapshot: Snapshot | None) -> Validated:
        delivery = Delivery.of(version, self.lake.root)
        try:
            with self._rows(validator, snapshot or self.snapshot(version), version, False) as rows:
                if earlier := validator.prior.earlier_headings:
                    refuse_renamed(rows.match, earlier)
                found = InPlaceValidator(validator, delivery, rows).validate()
                if all(each.verdict.fraction is None for each in found.rulings) and found.report.scans:
                    rows.note_judged()
        except Unreadable as error:
            found = self._unreadable(validator, delivery, error)
        return replace(found, report=replace(found.report, standard=standard_of(validator.dataset)))

    def judge_again(self, validator: Validator, version: Version, judgement: Judgement, rule: str) -> Verdict:
        try:
            with self._rows(validator, self.snapshot(version), version, True) as rows:
                return InPlaceValidator(validator, Delivery.of(version, self.lake.root), rows).verdict(rule)
        except Unreadable as error:
            plan = compile_plan(validator.dataset.slots, validator.dataset.assertions, version.arrived_at)
            return plan.verdict(rule, "unknown", f"its rows cannot be read: {error}")

    def effect_of(self, judgement: Judgement) -> Effect | None:
        """The first version after the source was a database ends all those that answered for its partitions."""
        last = self.record.decisions.last_promotion()
        if not (last and last.effect and (owners := KnownPartitions.read(self.record).owners)):
            return None
        current = {each.version: 0 for each in owners.values()} | {judgement.version: 1}
        return {"current": current, "updated": 0, "deleted": len(owners)}

    def rows(self, before: int | None = None) -> Relation:
        name, slots, promotion = self.dataset.name, self.dataset.slots, self.record.decisions.last_promotion(before)
        if not promotion:
            return Relation(name, self.location, [], {slot.name: slot.value for slot in slots})
        try:
            return TypedFiles(self.dataset, self.snapshot(self.record.versions.get(promotion.version))).relation()
        except Unreadable as error:
            raise Undecided(f"the last good version of {name} cannot be read: {error}") from None
