"""The embedded instance's event log. Projects name this class in their dagster.yaml, so it must stay here."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

import sqlalchemy as sa
from dagster._core.storage.event_log import ConsolidatedSqliteEventLogStorage

_BUSY_SECONDS = 60
_together: ContextVar[sa.Connection | None] = ContextVar("together", default=None)


class EventLog(ConsolidatedSqliteEventLogStorage):
    """Dagster's own SQLite log, with its connection kept open.

    The default creates a database for each run and an engine for each event, which doubles a small file's time.
    """

    @cached_property
    def _engine(self) -> sa.Engine:
        engine = sa.create_engine(self._conn_string, connect_args={"timeout": _BUSY_SECONDS}, max_overflow=-1)
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=NORMAL"))
        return engine

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        if (shared := _together.get()) and shared.engine is self._engine:
            yield shared
            return
        with self._engine.begin() as connection:
            yield connection

    @contextmanager
    def together(self) -> Iterator[None]:
        """Stores this thread's events in one transaction. Dagster would make three for each."""
        with self._connect() as connection:
            token = _together.set(connection)
            try:
                yield
            finally:
                _together.reset(token)

    @cached_property
    def _tables(self) -> set[str]:
        return set(sa.inspect(self._engine).get_table_names())

    def has_table(self, table_name: str) -> bool:
        return table_name in self._tables or super().has_table(table_name)

    @cached_property
    def _asset_columns(self) -> set[str]:
        return {column["name"] for column in sa.inspect(self._engine).get_columns("asset_keys")}

    def _has_asset_key_col_on_connection(self, conn: sa.Connection, column_name: str) -> bool:
        """Dagster asks this for each event."""
        return column_name in self._asset_columns or super()._has_asset_key_col_on_connection(conn, column_name)

    def dispose(self) -> None:
        super().dispose()  # type: ignore[no-untyped-call]
        self._engine.dispose()
