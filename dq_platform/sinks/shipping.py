"""Brings a sink up to date with silver, oldest version first. A sink that is down only falls behind.

Commit point: the sink's own. It is recorded afterwards, so after a crash the sink gets the same shipment again.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl
import pyarrow as pa

from dq_platform.connectors import ownership
from dq_platform.engines.base import Relation
from dq_platform.expressions import tree
from dq_platform.expressions.types import Type
from dq_platform.lake import schemas
from dq_platform.lake.location import arrow_schema
from dq_platform.model.columns import LINEAGE, VERSION_COLUMN
from dq_platform.model.dataset import Dataset
from dq_platform.model.error_texts import described
from dq_platform.model.errors import DqError, SendAgain
from dq_platform.model.merge import ADD_ROWS, REMOVE_ROWS, effect_of
from dq_platform.model.protocols import Shipment, Sink
from dq_platform.model.records import COLUMNS_CHECK, STAGED
from dq_platform.model.sinks import FileSink, SinkSettings, SqlSink
from dq_platform.project import Project
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.judgements import served_shape
from dq_platform.record.shipments import SinkPosition
from dq_platform.record.strays import Strays
from dq_platform.status.filling import unfilled
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table

BATCH_CELLS, CELLS_READ_TOGETHER = 250_000, 10_000_000


@dataclass
class Sent:
    """What came of bringing one sink up to date."""

    sink: str
    error: str | None = None


@dataclass(frozen=True)
class _Step:
    """One shipment that a sink needs."""

    version: str
    promotion: StoredDecision | None
    """The one whose rows go. Without one, the whole table goes if it `replaces`, and else nothing."""
    reaches: int
    replaces: bool = False
    served: frozenset[str] | None = None


def failures(dataset: str, sent: Sequence[Sent]) -> str | None:
    """A line for each sink that is still behind, or None."""
    return (
        "\n".join(f"The sink {each.sink} of {dataset} is behind. {each.error}" for each in sent if each.error) or None
    )


def _due(dataset: Dataset, record: Record, sinks: Sequence[SinkSettings]) -> list[SinkSettings]:
    """Those that are out of date. While a new table is being filled, they keep the rows of the one that answers."""
    strays = Strays(record.database, record.dataset)
    lacking = [
        sink
        for sink in sinks
        if record.decisions.changes_after(record.shipments.position(sink.identity)) or strays.in_sink(sink.identity)
    ]
    return [] if lacking and unfilled(dataset, record) else lacking


def _filled_by_another(project: Project, record: Record, sinks: Sequence[SinkSettings]) -> list[SinkSettings]:
    """Those that this state database has filled, and another one since."""
    theirs = (sink for sink in sinks if ownership.LastWriter(project.declared, sink, record.dataset).is_another)
    return [sink for sink in theirs if record.shipments.position(sink.identity)]


def is_behind(project: Project, dataset: Dataset, record: Record) -> bool:
    """Whether any of a dataset's sinks lacks something."""
    return bool(_due(dataset, record, dataset.sinks) or _filled_by_another(project, record, dataset.sinks))


def start_again(record: Record, sinks: Sequence[SinkSettings], run_id: str) -> None:
    """Has these sinks filled afresh when they next catch up."""
    record.shipments.add(*(SinkPosition(sink.identity, sink.label, run_id=run_id) for sink in sinks))


def _forget_others(record: Record, kept: Sequence[SinkSettings], run_id: str) -> None:
    """Other settings may lead to the same place, so the dataset's other sinks must not go on from where they stood."""
    identities = {each.identity for each in kept}
    if others := [each for each in record.shipments.sinks().items() if each[0] not in identities]:
        record.shipments.add(*(SinkPosition(*each, run_id=run_id) for each in others))


def _has_filled(project: Project, name: str, sink: SinkSettings) -> bool:
    """Whether a dataset whose YAML cannot be used has sent a sink its rows. If not, all its sinks start again."""
    records = [first := Record(project.database, name), *first.siblings()]
    if any(each.shipments.position(sink.identity) for each in records):
        return True
    _forget_others(first, (), project.run.id)
    return False


def clear_strays(project: Project, dataset: Dataset, sinks: Sequence[SinkSettings]) -> None:
    """Takes out of these sinks the rows that a rename, a restore or a drop has left under some dataset's name."""
    record, strays = Record(project.database, dataset.record), Strays(project.database, dataset.name)
    for sink in sinks:
        names = strays.in_sink(sink.identity)
        for name in sorted(names):
            owner = dataset if name == dataset.name else project.datasets.get(name)
            if owner and (theirs := Record(project.database, owner.record)).decisions.last_change():
                if sink.identity in {each.identity for each in owner.sinks}:
                    continue  # its first shipment replaces all rows of its name
                start_again(theirs, owner.sinks, project.run.id)  # other settings may lead to the same place
            elif not owner and _has_filled(project, name, sink):
                continue
            if name == dataset.name or not sink.takes_whole_table:
                start_again(record, [sink], project.run.id)  # a plugin may not tell the names apart
                schema = _schema(_fields({slot.name: slot.spec.type for slot in dataset.slots}))
                served = frozenset[str]() if sink.keeps_versions_apart else None
                _build(project, sink, name).write(Shipment(name, "", schema, True, served), iter(()))
        if names:
            strays.clear(sink.identity)


def _fields(columns: dict[str, Type]) -> dict[str, tree.Expr]:
    return {
        name: tree.column(name, kind) for name, kind in (columns | {VERSION_COLUMN: LINEAGE[VERSION_COLUMN]}).items()
    }


def _schema(fields: dict[str, tree.Expr]) -> pa.Schema:
    return arrow_schema(pl.Schema(schemas.schema_of(fields.values())))


def _needs_refill(record: Record, timeline: Timeline, position: int) -> bool:
    """Whether the columns have changed so that what a sink has would not match what it gets.

    A value of another type may be written otherwise. In merge mode, changes from before any new column lack it.
    """
    promotions = [each for each in timeline.unretracted if each.delta_version is not None]
    ids = [each.judgement for each in promotions[max(0, sum(each.id <= position for each in promotions) - 1) :]]
    shapes = {
        it.assertion_version for it in record.verdicts.on(*ids) if it.assertion == COLUMNS_CHECK and not it.retroactive
    }
    if len(shapes) < 2 or timeline.mode.updates_rows:
        return len(shapes) > 1
    defined = record.judgements.definitions()
    kinds = {(name, it.removesuffix(", required")) for id in shapes for name, it in served_shape(defined[id]).items()}
    return len(kinds) > len(dict(kinds))


def _steps(timeline: Timeline, sink: SinkSettings, position: int) -> Iterator[_Step]:
    pending = [each for each in timeline.decisions if each.id > position and each.delta_version is not None]
    served = [each.promotion for each in timeline.serving if each.promotion.delta_version is not None]
    refills = not position or any(each.rewrites for each in pending)
    is_whole = sink.takes_whole_table or not timeline.mode.keeps_rows or (refills and not sink.keeps_versions_apart)
    if timeline.mode.updates_rows:
        served = [each for each in timeline.unretracted if each.delta_version is not None]
        is_whole = refills or not (sink.takes_changes and all(each.effect for each in pending))
    if is_whole:
        # A sink may note the version as one that it has, so it must be one that is served.
        yield _Step(served[-1].version if served else "", None, pending[-1].id, replaces=True)
        return
    kept = frozenset(each.version for each in served) if refills else None
    all_changed = any(each.rewrites and not each.retracts for each in pending)
    for each in (each for each in served if all_changed or each.id > position):
        yield _Step(each.version, each, max(position, each.id), served=kept)
    if not pending[-1].promoted:
        yield _Step(pending[-1].version, None, pending[-1].id, served=kept)


def _build(project: Project, settings: SinkSettings, dataset: str) -> Sink:
    from dq_platform.sinks.file_sink import Files
    from dq_platform.sinks.sql_sink import SqlTable  # alembic is slow to import

    ownership.claim_sink(project.declared, settings, dataset)
    ownership.LastWriter(project.declared, settings, dataset).become()
    root = project.declared.root
    if isinstance(settings, FileSink | SqlSink):
        return Files(settings, root) if isinstance(settings, FileSink) else SqlTable(settings, root)
    plugin: Sink = project.declared.registry.build(settings, root)
    return plugin


def _read(rows: Relation | None, fields: dict[str, tree.Expr]) -> Iterator[pl.DataFrame]:
    for file in rows.files if rows else ():
        assert rows
        yield replace(rows, columns=fields).read(file).collect()


def _batches(frames: Iterable[pl.DataFrame]) -> Iterator[pa.RecordBatch]:
    for rows in frames:
        for part in rows.iter_slices(max(1, BATCH_CELLS // rows.width)):
            yield from part.rechunk().to_arrow().to_batches()


def _contents(table: Table, step: _Step) -> tuple[Relation | None, pa.Table | None]:
    """The rows to add, and the keys to remove first."""
    if not step.promotion:
        return table.rows() if step.replaces else None, None
    if not (step.promotion.effect and (merging := table.dataset.merging)):
        return table.rows_of([step.promotion]), None
    paths = table.record.files.paths(step.promotion.judgement, STAGED)
    key = {slot.name: tree.column(slot.name, table.columns()[slot.name]) for slot in merging.key}
    added = Relation("", table.lake.root, [path for path in paths if effect_of(path) in ADD_ROWS], key)
    gone = [added.read(path) for path in paths if effect_of(path) in REMOVE_ROWS]
    return added, pl.concat(gone).collect().to_arrow() if gone else None


def _in_groups(table: Table, steps: Sequence[_Step], width: int) -> Iterator[list[_Step]]:
    """Small versions share files once those are compacted, so as many are read together as fit in memory."""
    ids = [step.promotion.judgement for step in steps if step.promotion and not table.dataset.merging]
    reports, group, room = table.record.judgements.reports(ids) if ids[1:] else {}, list[_Step](), 0.0
    for step in steps:
        # Another program's change has rows that no report counts.
        report = step.promotion and not step.promotion.rewrites and reports.get(step.promotion.judgement)
        cells = report.rows["valid"] * width if report else math.inf
        if cells > room:
            yield from [group] * bool(group)
            group, room = [], CELLS_READ_TOGETHER
        group.append(step)
        room -= cells
    yield from [group] * bool(group)


def _with_rows(
    table: Table, steps: Sequence[_Step], fields: dict[str, tree.Expr]
) -> Iterator[tuple[_Step, Iterable[pl.DataFrame], pa.Table | None]]:
    for group in _in_groups(table, steps, len(fields)):
        if len(group) == 1:
            rows, removed = _contents(table, group[0])
            yield group[0], _read(rows, fields), removed
            continue
        parts = defaultdict[str, list[pl.DataFrame]](list)
        for frame in _read(table.rows_of([step.promotion for step in group if step.promotion]), fields):
            for (version,), part in frame.partition_by(VERSION_COLUMN, as_dict=True).items():
                parts[version].append(part)
        yield from ((step, parts[step.version], None) for step in group)


def catch_up(project: Project, table: Table, sinks: Sequence[SinkSettings]) -> list[Sent]:
    """Sends each sink what it lacks. Call with the dataset's lock held, and the table inspected."""
    if lost := _filled_by_another(project, table.record, sinks):
        start_again(table.record, lost, project.run.id)
    due = _due(table.dataset, table.record, sinks)
    return [_send(project, table, sink) if sink in due else Sent(sink.label) for sink in sinks]


def _send(project: Project, table: Table, sink: SinkSettings) -> Sent:
    sent, record, name = Sent(sink.label), table.record, table.dataset.name
    try:
        if (check := record.table_checks.last()) and check.change:
            raise DqError(f"Nothing is sent from {name}, because {check.change}.")
        clear_strays(project, table.dataset, [sink])
        # Silver's mode and columns, which a declaration that has served nothing yet does not change.
        position, timeline = record.shipments.position(sink.identity), Timeline.read(record)
        if not any(each.id > position and each.delta_version is not None for each in timeline.decisions):
            return sent
        if not position:
            _forget_others(record, table.dataset.sinks, project.run.id)
        afresh = position and timeline.mode.keeps_rows and _needs_refill(record, timeline, position)
        fields, target = _fields(table.columns()), _build(project, sink, name)
        steps, schema = list(_steps(timeline, sink, 0 if afresh else position)), _schema(fields)
        for step, rows, removed in _with_rows(table, steps, fields):
            target.write(Shipment(name, step.version, schema, step.replaces, step.served, removed), _batches(rows))
            record.shipments.add(SinkPosition(sink.identity, sink.label, step.reaches, step.version, project.run.id))
            project.log("shipped", name, step.version, sink=sink.label)
    except SendAgain as why:
        project.log("sink_refilled", name, level=logging.WARNING, sink=sink.label, why=str(why))
        start_again(record, [sink], project.run.id)
        return _send(project, table, sink)
    except Exception as error:
        sent.error = described(error)
        project.log("sink_failed", name, level=logging.WARNING, sink=sink.label, error=sent.error)
    return sent
