"""Copies the record from one state database to another, of either kind."""

import sqlalchemy as sa

from dq_platform.record.database import Database
from dq_platform.record.schema import memos, metadata, states
from dq_platform.record.summary import of_dataset

FACTS = [table for table in metadata.sorted_tables if table not in (states, memos)]
_BATCH = 2000


def is_empty(database: Database) -> bool:
    """Whether the database holds no fact."""
    with database.reading() as connection:
        return not any(connection.execute(sa.select(table.c.id).limit(1)).first() for table in FACTS)


def copy_record(source: Database, target: Database, only: str | None = None) -> int:
    """Copies the record, or `only` one dataset's, as it is at one moment. Returns the number of rows."""
    count = 0
    with source.engine.connect() as reading, target.writing() as writing:
        is_sqlite = reading.dialect.name == "sqlite"
        reading.exec_driver_sql("BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        for table in FACTS:
            found = reading.execute(
                sa.select(table)
                .where(of_dataset(table, only) if only else sa.true())
                .execution_options(yield_per=_BATCH)
            )
            for rows in found.mappings().partitions():
                writing.execute(table.insert(), list(map(dict, rows)))
                count += len(rows)
            if writing.dialect.name == "postgresql":
                counter = sa.func.pg_get_serial_sequence(table.name, "id")
                writing.execute(sa.select(sa.func.setval(counter, sa.func.max(table.c.id))))
        writing.execute(states.delete())
        writing.execute(memos.delete())
    return count
