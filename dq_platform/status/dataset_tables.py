"""A dataset's tables under every `schema_v`: which of their promotions are one delivery, and when each was left."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from dq_platform.model import acts
from dq_platform.model.dataset import Dataset, schema_of_record
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.status.filling import unfilled
from dq_platform.status.timeline import ServedInterval, Timeline


@dataclass(frozen=True)
class DatasetTables:
    """Reads the records of all of them."""

    first: Record
    """That of any one."""
    declared: Dataset | None

    @cached_property
    def _records(self) -> dict[str, Record]:
        return {each.record: each for each in (self.first, *self.first.siblings())}

    @cached_property
    def timelines(self) -> dict[str, Timeline]:
        """By the name of each record."""
        return {name: Timeline.read(each) for name, each in self._records.items()}

    @cached_property
    def in_use(self) -> set[str]:
        """The declared table's record, and that of the one which answers while it is being filled."""
        if not self.declared:
            return set()
        old = unfilled(self.declared, Record(self.first.database, self.declared.record))
        return {self.declared.record, *(it for it in self._records if old and schema_of_record(it) == old.schema_v)}

    @cached_property
    def _promotions(self) -> list[tuple[str, StoredDecision]]:
        found = ((name, it.decision) for name, each in self.timelines.items() for it in each.commits)
        return sorted((each for each in found if each[1].promoted), key=lambda each: each[1].id)

    def readings(self) -> list[list[StoredDecision]]:
        """Each delivery's first promotion, with those by a reprocess or into a new table. Sent again, it is another."""
        found, last = list[list[StoredDecision]](), dict[str, dict[str, tuple[datetime, list[StoredDecision]]]]()
        for record, promotion in self._promotions:
            tables = last.setdefault(promotion.version, {})
            if record in tables:  # a reprocess keeps the time of arrival
                same = tables[record][1] if tables[record][0] == promotion.arrived_at else []
            else:
                same = max(tables.values(), key=lambda it: it[0])[1] if tables else []
            found += [] if same else [same]
            same.append(promotion)
            tables[record] = promotion.arrived_at, same
        return found

    def _left_at(self, record: str) -> datetime | None:
        """When other tables had dealt with this one's versions, or a person had switched to one without waiting."""
        since = max((it.at for name, it in self._promotions if name == record), default=None)
        if record in self.in_use or not since:
            return None
        switches = [it.at for each in self._records.values() for it in each.notes.of(notes.SWITCHED) if it.at > since]
        later = [(it.at, it.version) for _, it in self._promotions if it.at > since]
        done = [(it.at, it.version) for it in self.first.acts.under_any_schema(acts.DISMISS, acts.RETRACT)] + later
        first = {version: at for at, version in sorted(done, key=lambda it: it[0], reverse=True) if at > since}
        timeline = self.timelines[record]
        # One snapshot fills a table, and so does a query.
        owed = timeline.served if timeline.mode.keeps_rows and (not self.declared or self.declared.takes_files) else []
        filled = [max([later[0][0], *(first[it.id] for it in owed if it.id in first)])] if later else []
        return min(switches + filled if all(it.id in first for it in owed) else switches or filled, default=None)

    @cached_property
    def _left(self) -> dict[str, datetime | None]:
        return {name: self._left_at(name) for name in self._records if len(self._records) > 1}

    def served_until(self, record: str, interval: ServedInterval) -> datetime | None:
        """When the dataset's readers stopped getting a version from this table, if they have."""
        ends = interval.end.decision.at if interval.end else None, self._left.get(record)
        return min((each for each in ends if each), default=None)
