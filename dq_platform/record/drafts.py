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

    def adopt(self, delta_version: int) -> dict[int, int]:
        """Adds the new facts to the real record, with all their commits as this one. Returns the arrivals' real ids."""
        arrivals: dict[int, int] = {}
        with self.record.database.reading() as reading, self.real.database.writing() as writing:
            for table in sorted(FACTS, key=lambda table: table is not schema.arrivals):
                for stored in reading.execute(
                    sa.select(table).where(table.c.id > self._known[table]).order_by(table.c.id)
                ):
                    row = stored._asdict()
                    row |= {"arrival": arrivals[row["arrival"]]} if row.get("arrival") in arrivals else {}
                    row |= {"delta_version": delta_version} if row.get("delta_version") is not None else {}
                    id, added = row.pop("id"), writing.execute(table.insert(), row)
                    arrivals |= (
                        {id: added.inserted_primary_key[0]}
                        if table is schema.arrivals and added.inserted_primary_key
                        else {}
                    )
            outdate(writing, self.real.record, reaches_far=True)
        return arrivals
