"""Delta tables that someone else writes. Each commit that changes the data is a version, and nothing is written there.

Readers pin a whole snapshot, so the whole snapshot is judged: first by its metadata, then, if that leaves a question,
by its rows.
"""

import json
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dq_platform.checks.passes import NO_SCAN, passes_of
from dq_platform.checks.plan import compile_plan
from dq_platform.expressions.types import STRING
from dq_platform.gate.rulings import rulings_for
from dq_platform.gate.state import open_holds
from dq_platform.lake.listing import entry_for
from dq_platform.lake.location import Location
from dq_platform.model.errors import DqError, Unreadable
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import COMMIT, Report, Verdict, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.intake.sources import source_of, undecided
from dq_platform.pipeline.judging.delivery import Delivery
from dq_platform.pipeline.judging.judge import Judge, Judged
from dq_platform.pipeline.judging.unscanned_rules import Metadata
from dq_platform.readers import exports
from dq_platform.readers.header import headings_of, match_columns
from dq_platform.tables.delta import open_table

# A table that has disappeared gets one more version, which cannot be read.
_GONE = "gone-v"


def commit_number(version: Version) -> int:
    return int(version.id.rsplit("-v", 1)[1])


def _prefix(table: DeltaTable) -> str:
    """A table that is dropped and made again starts again from 0, under another id."""
    return f"{str(table.metadata().id)[:8]}-v"


def _unseen_commits(context: Context) -> tuple[str, range]:
    """A table's past is not judged: watching starts at its current version."""
    source = source_of(context)
    table = open_table(source)
    last, version = context.ledger.sightings().get(source.uri, ("", ""))
    if table is None and not version:
        raise DqError(f"There is no Delta table at {source}.")
    if table is None:
        return _GONE, range(0 if version.startswith(_GONE) else 1)
    start = int(last) + 1 if version.startswith(_prefix(table)) else table.version()
    return _prefix(table), range(start, table.version() + 1)


def discover(context: Context) -> None:
    """Records new commits. They are versions without a decision until they are judged."""
    source = source_of(context)
    with context.lock():
        prefix, numbers = _unseen_commits(context)
        current = context.ledger.sightings().get(source.uri, ("", ""))[1]
        for number in numbers:
            is_new = not current.startswith(prefix) or _changes_data(source, number)
            current = f"{prefix}{number}" if is_new else current
            arrival = {"source": f"commit {number}", "kind": COMMIT, "run_id": context.run_id}
            context.recorder.landing(
                current,
                versions={"sha256": "", "bronze": "", "size": 0}
                if is_new and not context.ledger.stored(current)
                else None,
                arrivals=arrival | {"stored_at": _committed_at(context, number)} if is_new else None,
                sightings={"origin": source.uri, "stamp": str(number)},
            )


def on_request(context: Context) -> tuple[list[Version], list[Location]]:
    """For `dq run`: the new commits, or else the newest one again if it is held."""
    discover(context)
    held = open_holds(context.ledger.standings(), appends=False)[-1:]
    return undecided(context) or [context.ledger.version(each.id) for each in held], []


def _log_of(source: Location, number: int) -> Location:
    return source / f"_delta_log/{number:020}.json"


def _committed_at(context: Context, number: int) -> datetime | None:
    entry = entry_for(_log_of(source_of(context), number), context.s3)
    return datetime.fromtimestamp(entry.modified, UTC) if entry else None


def _changes_data(source: Location, number: int) -> bool:
    log = _log_of(source, number)
    if (size := log.size()) is None:
        return True
    entries = [json.loads(line) for line in log.read(0, size).splitlines() if line.strip()]
    return any(
        "metaData" in entry or (entry.get("add") or entry.get("remove") or {}).get("dataChange") for entry in entries
    )


def _check_types(context: Context, table: DeltaTable, positions: dict[int, int]) -> None:
    """Readers get the table's own values, so text that merely looks like a number is not one."""
    fields, slots = table.schema().fields, list(context.dataset.slots)
    for index, at in positions.items():
        declared = slots[index].spec.type
        if (getattr(fields[at].type, "type", None) == "string") != (declared == STRING):
            raise Unreadable(f"The table's column {fields[at].name} is not a {declared} column.")


def _counted(table: DeltaTable) -> int | None:
    """From the log, where that is exact."""
    if "deletionVectors" in (table.protocol().reader_features or []):
        return None
    counts = pl.DataFrame(table.get_add_actions())["num_records"]
    return None if counts.has_nulls() else int(counts.sum())


def _copy_rows(table: DeltaTable, names: list[str], target: Location) -> None:
    """delta-rs applies deletion vectors and column mapping. The extra column keeps rows of nulls in."""
    batches = pa.RecordBatchReader.from_stream(table.scan(columns=names))
    schema = batches.schema.append(pa.field(exports.ROW, pa.bool_()))
    with target.create() as file, pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch.append_column(exports.ROW, pa.repeat(True, batch.num_rows)))


def judge_commit(judge: Judge, version: Version) -> Judged:
    context, dataset, copy = judge.context, judge.context.dataset, judge.scratch / "snapshot.parquet"
    plan = compile_plan(dataset.slots, dataset.assertions, version.arrived_at)

    def unscanned(report: Report, why: str, known: list[Verdict]) -> Judged:
        verdicts = [plan.verdict(name, "unknown", why) for name in plan.versions if name in dataset.checks]
        return Judged(report, rulings_for(dataset, [*verdicts, *known]))

    try:
        table = open_table(source_of(context), commit_number(version))
        if table is None or not version.id.startswith(_prefix(table)):
            raise Unreadable("The table has been dropped, or its log no longer goes back to this commit.")
        fields = json.loads(table.schema().to_json())["fields"]
        names = [field["name"] for field in fields]
        kinds = [
            kind if isinstance(kind := field["type"], str) else f"{kind['type']} {fingerprint(kind)[:6]}"
            for field in fields
        ]
        positions, drift = match_columns(dataset, names) if dataset.columns else ({}, [])
        _check_types(context, table, positions)
        rows = _counted(table)
        if rows is None and not dataset.columns:
            rows = sum(batch.num_rows for batch in table.scan(columns=names[:1]))
        delivery = replace(Delivery.of(version), headings=list(headings_of(dataset, names, positions, kinds)))
        metadata = Metadata(context, delivery, plan, None, delivery.headings, rows or 0)
        unread = [name for each in passes_of(plan, dataset.slots) if each.kind == NO_SCAN for name in each.assertions]
        known = [metadata.verdict(name) for name in unread if rows is not None]
        report = Report("metadata", read=rows or 0, drift=drift, headings=delivery.headings)
        if not dataset.columns:
            return unscanned(report, "no columns are declared", known)
        if any(ruling.blocks for ruling in rulings_for(dataset, known)):
            return unscanned(report, "the rows were not read, because the metadata already fails", known)
        _copy_rows(table, [names[at] for at in positions.values()], copy)
    except Unreadable as error:
        return unscanned(Report("metadata", unreadable=str(error)), "the table is unreadable", [])
    except (DeltaError, OSError, pa.ArrowException) as error:
        if "not found" not in str(error).lower():
            raise
        return unscanned(Report("metadata", unreadable="This commit's files have been vacuumed."), "they are gone", [])
    judged = judge(copy, delivery)
    return replace(judged, report=replace(judged.report, drift=drift))
