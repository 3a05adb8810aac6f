"""Puts the insights that have changed into the outbox, as finished messages in the lake.

Commit point: the publication's row in the state database. A folder that no row names is never sent.
"""

import glob
import json
import re
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dq_platform.connectors import queues
from dq_platform.engines.connections import duckdb_config
from dq_platform.insights import tokens
from dq_platform.lake.json_rows import as_json
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.fields import fingerprint, suggestion
from dq_platform.model.insights import Publication
from dq_platform.project import Project
from dq_platform.record.insight_record import INSIGHTS, Build, Published
from dq_platform.tables.delta_log import open_table

SCHEMA_VERSION = "1.0.0"
_BATCH_ROWS = 50_000
_ROOM_FOR_COUNTS = 100
KNOWN = "published.parquet"
# JSON allows these two characters as they are, and SQS does not.
_ESCAPES = {"\ufffe": "\\ufffe", "\uffff": "\\uffff"}
_CHANGES = """
    CREATE TABLE changes AS
    SELECT now.key, now.body FROM now ANTI JOIN known ON now.key = known.key AND md5(now.body) = known.digest
    UNION ALL SELECT key, NULL FROM known ANTI JOIN now USING (key)
"""


def message_file(project: Project, publication: Published, chunk: int) -> Location:
    """Where one message of a publication is kept."""
    return project.lake.outbox(publication.name, publication.token) / f"{chunk}.json"


def _camel(name: str) -> str:
    return re.sub(r"(?<=[^_])_+(\w)", lambda found: found[1].upper(), name)


@dataclass(frozen=True)
class Publisher:
    """Publishes one table of one build."""

    project: Project
    name: str
    settings: Publication
    build: Build

    @property
    def is_published(self) -> bool:
        """Whether consumers have been told of this build, and no restore has come since."""
        last = self.project.insights.last_published(self.name)
        return bool(last and last.build == self.build.id and last.sequence >= self.project.insights.first_sequence())

    @cached_property
    def _outgoing(self) -> tokens.Outgoing:
        settings = self.settings
        wanted = [*settings.key, *settings.columns] if settings.columns else None
        return tokens.Outgoing.of(self.project, self.name, self.build.tables[self.name], wanted, settings)

    @cached_property
    def _key(self) -> bytes:
        return tokens.key_of(self.project.declared.root, self.project.settings.outbox.token_key_env)

    @cached_property
    def _shape(self) -> str:
        """A digest of the settings and of what is private. A column's name may be a private value, so it has none."""
        hidden = [at for at, name in enumerate(self._outgoing.names) if name in self._outgoing.hidden]
        return fingerprint([self.settings.model_dump(), hidden, sorted(self._outgoing.private_origins)])

    @cached_property
    def _basis(self) -> str:
        return f"{self._shape} {fingerprint(tokens.mark_of(self._key))}"  # with another key every token changes

    @property
    def is_outdated(self) -> bool:
        """Whether the last publication may have had other settings, other private columns or another key."""
        if not (last := self.project.insights.last_published(self.name)):
            return False
        try:
            if not last.basis.startswith(self._shape):
                return True
        except DqError:
            return True
        with suppress(UsageError):  # whoever only sends or counts messages needs no key
            return last.basis != self._basis
        return False

    def publish(self) -> Published | None:
        """Writes the messages of what has changed. None if this build has been published under these settings."""
        project, record, key, basis = self.project, self.project.insights, self._key, self._basis
        with project.database.lock(INSIGHTS), tempfile.TemporaryDirectory(dir=project.declared.home) as scratch:
            last, token = record.last_published(self.name), str(uuid.uuid4())
            if last and self.is_published and last.basis == basis:
                return None
            config = duckdb_config(project.settings.engines.duckdb) | {"temp_directory": scratch}
            with duckdb.connect(config=config) as connection:
                count = self._compare(connection, key, last, Path(scratch), project.lake.outbox(self.name, token))
                sequence = max(last.sequence if last else 0, record.first_sequence()) + bool(count)
                draft = Published(self.name, sequence, token, self.build.id, basis, count, 0)
                chunks = self._write_messages(connection, draft)
            record.add(replace(draft, chunks=chunks))
            if last:
                (project.lake.outbox(self.name, last.token) / KNOWN).delete()
        project.log("published", table=self.name, sequence=sequence, insights=count, messages=chunks)
        return record.last_published(self.name)

    def _rendered(self, key: bytes, key_order: Sequence[str]) -> Iterator[pa.Table]:
        """Each insight's JSON, beside that of its key."""
        built, settings = self.build.tables[self.name], self.settings
        table = open_table(self.project.lake.insight(self.name), built.delta_version)
        assert table
        names, hidden = self._outgoing.names, self._outgoing.hidden
        for name in set(settings.key) - set(names):
            raise UsageError(f"dq.yaml: {self.name} has no column '{name}'{suggestion(name, names)}")
        if len(set(map(_camel, names))) < len(names):
            raise UsageError(f"Two columns of {self.name} would have one name in a message.")
        for batch in table.scan(columns=names):
            rows = pl.DataFrame(batch)
            rows = rows.with_columns(tokens.tokens(key, rows[name]) for name in hidden).rename(_camel)
            identity = {name: rows.schema[name] for name in key_order}
            texts = rows.select(key=as_json(identity), body=as_json(rows.schema))
            yield texts.select(pl.all().str.replace_many(_ESCAPES)).to_arrow()

    def _compare(self, connection: Any, key: bytes, last: Published | None, scratch: Path, folder: Location) -> int:
        """Makes the table `changes`, and notes what consumers will then know. Returns the number of changes."""
        known = pl.LazyFrame(schema={"key": pl.String, "digest": pl.String})
        if last:
            file = self.project.lake.outbox(self.name, last.token) / KNOWN
            if last.sequence >= self.project.insights.first_sequence():
                known = file.scan_parquet()
            elif file.size():  # after a restore, consumers may hold newer values of any key
                known = file.scan_parquet().with_columns(digest=pl.lit(""))
        known.sink_parquet(scratch / "known")
        # Keys are compared as text, so their columns keep their order when only that changes.
        declared = list(dict.fromkeys(map(_camel, self.settings.key)))
        earlier = [name for text in known.head(1).collect()["key"] for name in json.loads(text)]
        texts = pa.schema({"key": pa.large_string(), "body": pa.large_string()})
        with pq.ParquetWriter(scratch / "now", texts) as writer:
            for rows in self._rendered(key, earlier if sorted(earlier) == sorted(declared) else declared):
                writer.write_table(rows)
        for view in ("now", "known"):
            connection.from_parquet(glob.escape(str(scratch / view))).create_view(view)
        if connection.sql("SELECT 1 FROM now GROUP BY key HAVING count(*) > 1 LIMIT 1").fetchall():
            raise DqError(f"Nothing was published: rows of {self.name} share the key {', '.join(self.settings.key)}.")
        connection.execute(_CHANGES)
        digests = connection.sql("SELECT key, md5(body) AS digest FROM now").to_arrow_reader(_BATCH_ROWS)
        with (folder / KNOWN).replaced() as target, pq.ParquetWriter(target, digests.schema) as writer:
            for batch in digests:
                writer.write_batch(batch)
        return int(connection.sql("SELECT count(*) FROM changes").fetchall()[0][0])

    def _write_messages(self, connection: Any, draft: Published) -> int:
        def in_order(columns: str) -> Iterator[tuple[Any, ...]]:
            for batch in connection.sql(f"SELECT {columns} FROM changes ORDER BY key").to_arrow_reader(_BATCH_ROWS):
                yield from zip(*batch.to_pydict().values(), strict=True)

        now = clock.now()
        room = queues.MOST_BYTES - _ROOM_FOR_COUNTS - len(self._message(draft, now, [], 1, 1).encode())
        counts, used = [], room
        for (size,) in in_order("strlen(coalesce(body, key)) + 1"):
            if size > room:
                raise DqError(f"Nothing was published: a row of {self.name} does not fit a message of 256 KiB.")
            if used + size > room:
                counts.append(used := 0)
            counts[-1], used = counts[-1] + 1, used + size
        changes = in_order("key, body")
        for chunk, count in enumerate(counts, 1):
            with message_file(self.project, draft, chunk).replaced() as file:
                file.write(self._message(draft, now, list(islice(changes, count)), chunk, len(counts)).encode())
        return len(counts)

    def _message(
        self, draft: Published, now: datetime, changes: Sequence[tuple[Any, ...]], chunk: int, chunks: int
    ) -> str:
        pins = self.build.pins_of(self.name)
        head = {
            "messageId": draft.message_id(chunk),
            "correlationId": self.build.run_id,
            "timestamp": now.isoformat().replace("+00:00", "Z"),
            "sourceFile": max(pins.values(), key=lambda pin: pin.arrival).source if pins else "",
        }
        metadata = {
            "processorType": self.settings.processor_type or self.name,
            "recordsProcessed": len(changes),
            "chunkIndex": chunk,
            "totalChunks": chunks,
            "schemaVersion": SCHEMA_VERSION,
            "table": self.name,
            "sequence": draft.sequence,
            "inputs": {name: {"version": pin.version, "deltaVersion": pin.delta_version} for name, pin in pins.items()},
        }
        # The insights are JSON already, with numbers that Python's encoder could not keep exact.
        members = {name: json.dumps(value) for name, value in head.items()} | {
            "insights": f"[{','.join(body for _, body in changes if body)}]",
            "removed": f"[{','.join(key for key, body in changes if not body)}]",
            "metadata": json.dumps(metadata, separators=(",", ":")),
        }
        return "{" + ",".join(f'"{name}":{value}' for name, value in members.items()) + "}"


def publishers(project: Project) -> list[Publisher]:
    """A publisher for each table that is declared and served."""
    served, insights = project.insights.served(), project.settings.insights
    declared = insights.publish if insights else {}
    return [Publisher(project, name, settings, served[name]) for name, settings in declared.items() if name in served]
