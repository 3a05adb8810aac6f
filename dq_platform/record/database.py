"""The connection to the state database, its migrations, and the lock that gives a dataset one writer at a time."""

import json
import os
import re
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout

from dq_platform.model import clock
from dq_platform.model.errors import DqError
from dq_platform.record import advisory_locks
from dq_platform.record.memory import Memory, note_write
from dq_platform.record.schema import REVISION, metadata

_BUSY_SECONDS = 60
# A server that has gone silent must become an error, not a wait without end.
_PATIENCE = {"connect_timeout": "10", "keepalives_idle": "15", "keepalives_interval": "5", "tcp_user_timeout": "30000"}


class _Held(threading.local):
    """The locks and the connections that one thread holds."""

    def __init__(self) -> None:
        self.locks: dict[tuple[str, str], Any] = {}
        self.memories: dict[tuple[str, str], Memory] = {}
        self.readers: dict[sa.Engine, sa.Connection] = {}
        self.writers: dict[sa.Engine, sa.Connection] = {}
        self.after_commit: dict[sa.Engine, list[Callable[[], None]]] = {}


_held = _Held()


def _is_still_there(path: str, _: Any, pooled: Any, __: Any) -> None:
    """SQLite goes on reading a file that has been deleted, or replaced by a restored one."""
    try:
        inode = os.stat(path).st_ino  # noqa: PTH116
    except FileNotFoundError:
        raise DqError("The state database's file has gone. Restore it.") from None
    if pooled.info.setdefault("inode", inode) != inode:
        raise sa.exc.DisconnectionError


def _without_nul(value: Any) -> str:
    """JSON with a picture of each NUL, since PostgreSQL looks into no document that has one."""
    return re.sub(r"\\(\\|u0000)", lambda found: found[0] if found[1] == "\\" else "\\u2400", json.dumps(value))


class Database:
    """The state database, SQLite or PostgreSQL, with its transactions and locks."""

    def __init__(self, url: sa.URL, is_replica: bool = False) -> None:
        self._is_sqlite, self.is_replica = url.get_backend_name() == "sqlite", is_replica
        # A prepared statement belongs to a session, which a transaction pooler does not keep.
        server = {"pool_pre_ping": True, "connect_args": {"prepare_threshold": None}, "json_serializer": _without_nul}
        options: dict[str, Any] = {"connect_args": {"timeout": _BUSY_SECONDS}} if self._is_sqlite else server
        self.engine = sa.create_engine(url, hide_parameters=True, **options)
        self._url = str(self.engine.url)
        # An engine refers to itself, so its connections would stay open until Python next collects garbage.
        weakref.finalize(self, self.engine.dispose)
        # Each statement has its own snapshot anyway, so a transaction would only add two round trips.
        self._reader = self.engine if self._is_sqlite else self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self.recently_read: dict[tuple[str, str], tuple[Any, ...]] = {}
        """Whole lists of facts, by record and table. See `Queries._every`."""
        if self._is_sqlite and url.database:
            sa.event.listen(self.engine, "checkout", partial(_is_still_there, url.database))

    @classmethod
    def temporary(cls, path: Path | None = None) -> "Database":
        """An empty database that will be thrown away, by default in memory."""
        database = cls(sa.URL.create("sqlite", database=str(path) if path else None))
        metadata.create_all(database.engine)
        return database

    @classmethod
    def embedded(cls, path: Path, create: bool) -> "Database":
        """Opens a SQLite file. Without `create`, a project that has none yet gets an empty one in memory."""
        if not create and not path.exists():
            return cls.temporary()
        path.parent.mkdir(parents=True, exist_ok=True)
        return cls(sa.URL.create("sqlite", database=str(path))).migrated()

    @classmethod
    def postgresql(cls, address: str, is_replica: bool = False) -> "Database":
        """Connects to PostgreSQL at this URL."""
        try:
            url = sa.make_url(address).set(drivername="postgresql+psycopg")
        except (sa.exc.ArgumentError, ValueError):
            raise DqError("The state database's address is not a postgresql:// URL.") from None
        return cls(url.update_query_dict(_PATIENCE | dict(url.query)), is_replica).migrated()

    def migrated(self) -> "Database":
        """Brings the tables up to this release, and returns the database."""
        if self._revision() != REVISION:
            if self.is_replica:
                raise DqError("The replica has another release's tables. Run `dq migrate`, and let it catch up.")
            with self.lock("(migration)"):
                self._upgrade()
        return self

    def known_until(self) -> datetime:
        """The moment up to which it has the record. A replica may be behind, or cut off."""
        if not self.is_replica:
            return clock.now()
        with self.reading() as connection:
            # One that has replayed nothing since it started is at least as new as its newest verdict.
            moment: datetime = connection.exec_driver_sql(
                "SELECT CASE WHEN pg_is_in_recovery() THEN coalesce(pg_last_xact_replay_timestamp(), "
                "(SELECT max(at) AT TIME ZONE 'UTC' FROM judgements), 'epoch') ELSE now() END"
            ).scalar_one()
        return moment.astimezone(UTC)

    def _revision(self) -> str | None:
        with self._reader.connect() as connection:
            try:
                return str(connection.scalar(sa.text("SELECT version_num FROM alembic_version")))
            except sa.exc.DBAPIError as error:
                if error.connection_invalidated or sa.inspect(connection).has_table("alembic_version"):
                    raise
                traceback.clear_frames(error.__traceback__)  # a cycle in them would keep the connections open
                return None

    def _upgrade(self) -> None:
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", "dq_platform.record:migrations")
        with self.engine.connect() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # Python's driver would commit each CREATE by itself
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                if not sa.inspect(connection).has_table("verdicts"):
                    raise DqError(
                        "`state` names another program's database, such as Dagster's. Make one for it."
                    ) from None
                raise DqError("A newer release wrote this state database. Upgrade dq-platform to open it.") from None
            connection.commit()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Reads inside it share its connection, which saves each of them a round trip."""
        if self.engine in _held.readers:
            yield _held.readers[self.engine]
            return
        with self._reader.connect() as connection:
            _held.readers[self.engine] = connection
            try:
                yield connection
            finally:
                del _held.readers[self.engine]

    @contextmanager
    def writing(self, then: Callable[[tuple[int | None, int]], None] | None = None) -> Iterator[sa.Connection]:
        """One writer at a time, so that ids grow in the order of commits. The audit chain and the feed rely on that.

        Writes inside it join its transaction. Reads do not see them until it ends. `then` tells a memory of the
        commit, unless it has joined another.
        """
        if self.engine in _held.writers:
            yield _held.writers[self.engine]
            return
        try:
            with self.engine.begin() as connection:
                self._wait_to_write(connection)
                _held.writers[self.engine], _held.after_commit[self.engine] = connection, []
                try:
                    yield connection
                finally:
                    del _held.writers[self.engine]
                    waiting = _held.after_commit.pop(self.engine)
        finally:  # a commit may have landed although its answer did not
            writes = note_write(self._url)
        if then:
            then(writes)
        for action in waiting:
            action()

    def _wait_to_write(self, connection: sa.Connection) -> None:
        if self._is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(advisory_locks.key_of("(record)"))))
        for (url, name), holder in _held.locks.items():
            if url == self._url:
                advisory_locks.confirm(holder, name)

    def memories(self) -> dict[str, Memory]:
        """All that this thread has, by the name of their dataset."""
        return {name: memory for (url, name), memory in _held.memories.items() if url == self._url}

    @contextmanager
    def remembering(self, name: str) -> Iterator[None]:
        """Gives this thread a new memory of a dataset, for the length of a block. Taking its lock does so too."""
        identity = (self._url, name)
        is_outermost, _held.memories[identity] = identity not in _held.memories, Memory(self._url)
        try:
            yield
        finally:
            if is_outermost:
                del _held.memories[identity]

    def memory(self, name: str) -> Memory | None:
        """What this thread remembers of a dataset, if anything. A transaction goes by the record alone."""
        found = None if self.engine in _held.writers else _held.memories.get((self._url, name))
        return found and found.checked()

    def after_commit(self, action: Callable[[], None]) -> None:
        """Does this once the thread's transaction has committed, or at once if it is in none."""
        if self.engine in _held.writers:
            _held.after_commit[self.engine].append(action)
        else:
            action()

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Waits its turn. A thread may take it again, and it is freed when its process dies."""
        identity = (self._url, name)
        if identity in _held.locks:
            yield
            return
        with self._file_lock(name) if self._is_sqlite else advisory_locks.holding(self.engine, name) as holder:
            _held.locks[identity] = holder
            try:
                with self.remembering(name):
                    yield
            finally:
                del _held.locks[identity]

    def is_locked(self, name: str) -> bool:
        """Whether a writer holds the lock of this name."""
        if self._is_sqlite:
            try:
                with self._file_lock(name).acquire(blocking=False):
                    return False
            except Timeout:
                return True
        with self.engine.begin() as connection:
            return not advisory_locks.take(connection, name)

    def _file_lock(self, name: str) -> Any:
        return FileLock(Path(str(self.engine.url.database)).parent / "locks" / name)
