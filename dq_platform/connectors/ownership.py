"""Marks which environment uses a lake, a sink or a queue, since variables can lead two of them to the same one.

Commit point: the creation of the mark's file. Marks are kept with the project, which is all that environments share.
"""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import fingerprint
from dq_platform.model.settings import VARIABLE
from dq_platform.model.sinks import FileSink, SinkSettings, SqlSink
from dq_platform.model.variables import filled_if_set


def _database(url: str) -> str:
    """Who signs in, and with which driver, makes no other database."""
    with suppress(sa.exc.ArgumentError, ValueError):
        parts = sa.make_url(url.strip())
        return fingerprint([parts.host or parts.query.get("host"), parts.port, parts.database])
    return fingerprint(url)


def _owner(declared: Declarations) -> dict[str, str | None]:
    state = declared.settings.state
    if state:
        state = _database(os.environ.get(it[1], "") if (it := VARIABLE.fullmatch(state)) else filled_if_set(state))
    return {"environment": declared.environment, "state": state}


def claim(declared: Declarations, what: str, *place: str | None) -> None:
    """Marks a place as this environment's. Raises UsageError if one with another state database has marked it."""
    if not declared.settings.environments:
        return
    mark, ours = declared.root / ".dq" / "owners" / fingerprint(list(place)), _owner(declared)
    if not mark.exists():
        mark.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=mark.parent) as folder, suppress(FileExistsError):
            (whole := Path(folder, "mark")).write_text(json.dumps(ours))
            mark.hardlink_to(whole)  # the first one wins, and nobody sees half of it
    theirs = json.loads(mark.read_text())
    if theirs["environment"] != ours["environment"] and not (ours["state"] and theirs["state"] == ours["state"]):
        whose = f"the environment {theirs['environment']}" if theirs["environment"] else "the project without --env"
        raise UsageError(f"{what} belongs to {whose}. Give this environment its own, or delete {mark} to take it over.")


def _place_of(declared: Declarations, sink: SinkSettings, table: str) -> tuple[str, list[str | None]] | None:
    """Where a sink puts a table's rows, in words and in parts. Only a plugin knows where its own sink writes."""
    if isinstance(sink, FileSink):
        path = declared.resolve(sink.path)
        return path, [path.rstrip("/"), None if sink.takes_whole_table else f"{table}.{sink.written_as}"]
    if isinstance(sink, SqlSink) and (url := os.environ.get(sink.connection_url_env)):
        what = f"The table {sink.table_name} in {sink.connection_url_env}"
        return what, [_database(url), sink.schema_name, sink.table_name.lower()]
    return None


def claim_sink(declared: Declarations, sink: SinkSettings, table: str) -> None:
    """Marks where a sink puts a table's rows as this environment's."""
    if found := _place_of(declared, sink, table):
        claim(declared, found[0], *found[1])


class LastWriter:
    """The mark of the state database that last sent a sink a table's rows. The others' positions there are void."""

    def __init__(self, declared: Declarations, sink: SinkSettings, table: str) -> None:
        found = None if declared.missing_variables(sink) else _place_of(declared, sink, table)
        self._mark = found and declared.root / ".dq" / "writers" / fingerprint([*found[1], table])
        self._ours = _owner(declared)["state"] or f"embedded {declared.environment}"

    @property
    def is_another(self) -> bool:
        return bool(self._mark and self._mark.exists() and self._mark.read_text() != self._ours)

    def become(self) -> None:
        """Marks this state database as the one."""
        if self._mark and (self.is_another or not self._mark.exists()):
            self._mark.parent.mkdir(parents=True, exist_ok=True)
            self._mark.write_text(self._ours)
