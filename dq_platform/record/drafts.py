"""A copy of one dataset's record to try things out in, whose new facts can then be added to the real one."""

from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from dq_platform.model.records import Version
from dq_platform.record import schema
from dq_platform.record.copying import FACTS, copy_record
from dq_platform.record.database import Database
from dq_platform.record.dataset_record import Record
from dq_platform.record.state_index import outdate


@dataclass(frozen=True)
class NewIds:
    """The ids that new facts have in the real record, by those that they had in the copy."""

    arrivals: dict[int, int]
    findings: dict[int, int]


@dataclass(frozen=True)
class DraftRecord:
    """The copy. Call its methods with the dataset's lock held."""

    real: Record
    record: Record
    _known: dict[sa.Table, int]

    @classmethod
    def of(cls, real: Record, file: Path) -> "DraftRecord":
        """Copies a record into a new SQLite file."""
        copy_record(real.database, database := Database.temporary(file), real.dataset)
        with database.reading() as connection:
            known = {table: connection.scalar(sa.select(sa.func.max(table.c.id))) or 0 for table in FACTS}
        return cls(real, Record(database, real.record), known)

    def arrive_again(self, version: Version) -> Version:
        """Gives a version a new arrival, which has the time of its old one."""
        came = {name: getattr(version, name) for name in ("source", "kind", "stored_at")}
        row = came | {"dataset": self.record.record, "at": version.arrived_at, "version": version.id, "run_id": ""}
        with self.record.database.writing() as connection:
            connection.execute(schema.arrivals.insert(), row)
        return self.record.versions.get(version.id)

    def adopt(self, delta_version: int) -> NewIds:
        """Adds the new facts to the real record, with all their commits as this one."""
        ids: dict[sa.Table, dict[int, int]] = {table: {} for table in (schema.arrivals, *FACTS)}
        with self.record.database.reading() as reading, self.real.database.writing() as writing:
            for table, new in ids.items():
                added = sa.select(table).where(table.c.id > self._known[table]).order_by(table.c.id)
                for row in map(dict, reading.execute(added).mappings()):
                    id, arrival = row.pop("id"), ids[schema.arrivals].get(row.get("arrival", 0))
                    row |= {"arrival": arrival} if arrival else {}
                    row |= {} if row.get("delta_version") is None else {"delta_version": delta_version}
                    new[id] = writing.execute(table.insert().returning(table.c.id), row).scalar_one()
            outdate(writing, self.real.record, reaches_far=True)
        return NewIds(ids[schema.arrivals], ids[schema.findings])
