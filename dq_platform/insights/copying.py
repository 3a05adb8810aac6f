"""Copies served insight tables to their sinks, each whole. A sink that is down only falls behind.

A sink that has retracted or erased rows, or plain values of a column that has become pii, is emptied if it cannot be
sent others in their place.

Commit point: the sink's own. It is recorded afterwards, so after a crash the sink gets the same table again.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl
import polars.selectors as cs
import pyarrow as pa

from dq_platform.connectors import ownership
from dq_platform.insights import inputs, tokens
from dq_platform.model.error_texts import described
from dq_platform.model.errors import DqError, SendAgain
from dq_platform.model.fields import fingerprint
from dq_platform.model.insights import TableFileSink, TableSink
from dq_platform.model.protocols import Shipment, Sink
from dq_platform.project import Project
from dq_platform.record.insight_record import EMPTIED, INSIGHTS, Build
from dq_platform.status.windows import INSIGHT
from dq_platform.tables.delta_log import open_table


def _fitted(rows: pl.DataFrame, kind: str) -> pl.DataFrame:
    """The rows in types that this kind of sink has. A model can give more types than a dataset can."""
    if kind == "parquet":
        return rows
    rows = rows.with_columns(
        cs.integer().cast(pl.Int64),
        cs.float().cast(pl.Float64),
        cs.binary().bin.encode("hex"),
        cs.datetime(time_zone=None).dt.replace_time_zone("UTC"),
    )
    nested = [name for name, type in rows.schema.items() if type.is_nested() and kind != "jsonl"]
    return rows.with_columns(tokens.json_text(rows[name]) for name in nested)


@dataclass(frozen=True)
class Copy:
    """One sink of one served table."""

    project: Project
    table: str
    sink: TableSink
    build: Build

    @cached_property
    def _outgoing(self) -> tokens.Outgoing:
        insights = self.project.settings.insights
        assert insights
        built, published = self.build.tables[self.table], insights.publish.get(self.table)
        return tokens.Outgoing.of(self.project, self.table, built, self.sink.columns, self.sink, published)

    @property
    def _last_writer(self) -> ownership.LastWriter:
        return ownership.LastWriter(self.project.declared, self.sink, INSIGHT + self.table)

    def _key(self, hidden: list[str]) -> bytes:
        project = self.project
        return tokens.key_of(project.declared.root, project.settings.outbox.token_key_env) if hidden else b""

    def _basis(self) -> str:
        """A digest of the key and the hidden columns, and then a line for each column whose values go as they are."""
        found = self._outgoing
        digest = fingerprint([found.hidden, tokens.mark_of(self._key(found.hidden))])
        return "\n".join([digest, *sorted(found.plain_origins)])

    def has_private_values(self) -> bool:
        """Whether the sink may have the plain values of a column that has become pii since they were sent."""
        sent = self.project.insights.last_sent(self.table, self.sink.identity, self.sink.label)
        return bool(sent and tokens.has_pii(self.project, sent.version.split("\n")[1:]))

    def is_due(self) -> bool:
        """Whether the sink lacks rows that are safe to publish."""
        if inputs.why_not_to_publish(self.project, self.table, self.build):
            return False
        last = self.project.insights.last_copied(self.table, self.sink.identity)
        if self._last_writer.is_another:
            return True
        try:
            return not (last and last.decision == self.build.id and last.version == self._basis())
        except DqError:  # sending says what is wrong
            return True

    def has_withdrawn_rows(self) -> bool:
        """Whether the sink may have rows that were built on retracted or erased ones."""
        record = self.project.insights
        if self.build.tables[self.table].emptied:  # the record lacks what was sent just before a crash
            last = record.last_copied(self.table, self.sink.identity)
            return not (last and last.decision == self.build.id)
        had = record.last_build_copied(self.table, self.sink.identity)
        return bool(had and inputs.why_withdrawn(self.project, self.table, had))

    def _writer(self) -> tuple[Sink, str]:
        from dq_platform.sinks.file_sink import Files
        from dq_platform.sinks.sql_sink import SqlTable  # alembic is slow to import

        ownership.claim_sink(self.project.declared, self.sink, INSIGHT + self.table)
        self._last_writer.become()
        if isinstance(self.sink, TableFileSink):
            return Files(self.sink, self.project.declared.root, left_out=()), self.sink.written_as
        return SqlTable(self.sink, self.project.declared.root), "sql"

    def send(self) -> None:
        """Replaces the sink's rows with the table's."""
        names, hidden, basis = self._outgoing.names, self._outgoing.hidden, self._basis()
        try:
            self._write(names, hidden, self._key(hidden))
        except SendAgain as why:
            self.log("sink_refilled", logging.WARNING, why=str(why))
            self._write(names, hidden, self._key(hidden))
        self.project.insights.add_copy(self.table, self.sink, self.build.id, basis, self.project.run.id)
        self.log("shipped", logging.INFO, build=self.build.id)

    def empty(self) -> None:
        """Takes the table's rows out of the sink, even if it lacks a key or the columns no longer fit."""
        names, hidden = list[str](), list[str]()
        if isinstance(self.sink, TableFileSink):  # a database keeps its columns
            with suppress(DqError):
                names, hidden = self._outgoing.names, self._outgoing.hidden
        self._write(names, hidden, b"", with_rows=False)
        build = self.build.id if self.build.tables[self.table].emptied else 0
        self.project.insights.add_copy(self.table, self.sink, build, EMPTIED, self.project.run.id)
        self.log("sink_emptied", logging.WARNING)

    def fall_behind(self) -> None:
        """Records that the sink is to be sent the table, although it has had this build."""
        last = self.project.insights.last_copied(self.table, self.sink.identity)
        if last and last.decision == self.build.id and last.version != EMPTIED:
            self.project.insights.add_copy(self.table, self.sink, 0, "", self.project.run.id)

    def log(self, event: str, level: int, **facts: object) -> None:
        self.project.log(event, None, None, level, table=self.table, sink=self.sink.label, **facts)

    def _write(self, names: list[str], hidden: list[str], key: bytes, with_rows: bool = True) -> None:
        writer, kind = self._writer()
        # A sink that is no longer declared may have led to the same place, and may be declared again.
        declared = {(each.table, each.sink.identity) for each in copies(self.project)}
        self.project.insights.forget_copies_but(declared, self.project.run.id)
        table = open_table(self.project.lake.insight(self.table), self.build.tables[self.table].delta_version)
        assert table
        scan = pa.RecordBatchReader.from_stream(table.scan(columns=names or None))

        def shaped(batch: pa.RecordBatch | pa.Table) -> pa.Table:
            rows = pl.DataFrame(batch).select(names)
            return _fitted(rows.with_columns(tokens.tokens(key, rows[name]) for name in hidden), kind).to_arrow()

        batches = (part for batch in scan if len(batch) for part in shaped(batch).combine_chunks().to_batches())
        schema = shaped(scan.schema.empty_table()).schema
        shipment = Shipment(INSIGHT + self.table, f"build {self.build.id}" if with_rows else "", schema, replaces=True)
        writer.write(shipment, batches if with_rows else iter(()))


def copies(project: Project) -> Iterator[Copy]:
    """Each declared sink of each table that is served."""
    served, insights = project.insights.served(), project.settings.insights
    for table, sinks in insights.sinks.items() if insights else ():
        yield from (Copy(project, table, sink, served[table]) for sink in sinks if table in served)


def catch_up(project: Project, table: str | None = None) -> tuple[list[Copy], list[str]]:
    """Sends the sinks of a table, or of all, what they lack. Returns those that took it, and why the others did not."""
    sent, faults = [], []
    with project.database.lock(INSIGHTS):
        for copy in (each for each in copies(project) if table in (None, each.table)):
            try:
                try:
                    if copy.is_due():
                        copy.fall_behind()
                        copy.send()
                        sent.append(copy)
                finally:
                    if copy.has_withdrawn_rows() or copy.has_private_values():
                        copy.empty()
            except Exception as error:
                cause = described(error)
                faults.append(f"The sink {copy.sink.label} of {INSIGHT}{copy.table} is behind. {cause}")
                copy.log("sink_failed", logging.WARNING, error=cause)
    return sent, faults
