"""Commands that only read."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dq_platform.cli import output, whole_project
from dq_platform.cli.options import (
    FINE,
    NOT_GOOD,
    AsJson,
    DatasetName,
    OnlyCode,
    OnlyVersion,
    ProjectFolder,
    open_all,
    open_project,
)
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import counted

if TYPE_CHECKING:
    from dq_platform.model.records import Report
    from dq_platform.record.dataset_record import Record

ROWS_SHOWN = 200
SET_ASIDE_SHOWN = VERSIONS_SHOWN = OWED_SHOWN = 20


def state(
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Default: all, parents first.")] = None,
    partition: Annotated[str | None, typer.Option(help="Only this year or month, such as 2026-03.")] = None,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Say whether a dataset, or insight.NAME, is safe to read. Exits with 0 only if it is good."""
    if dataset is None:
        if partition is not None:
            raise UsageError("--partition is a part of one dataset, so name the dataset.")
        return whole_project.show_states(open_all(project, create=False), json)
    from dq_platform.status.facts import timeline_of
    from dq_platform.status.index import state_of_table

    opened = open_project(project, create=False)
    now = state_of_table(opened, dataset, partition)
    if json:
        output.emit(now.as_json(dataset))
        return FINE if now.state == "good" else NOT_GOOD
    output.say(f"{dataset} is ", output.word(now.state), f": {now.why}.")
    lines = [f"Newest version: {now.version or 'none'}. Last known good: {now.last_known_good or 'none'}."]
    lines += [] if now.delta_version is None else [f"Delta version to pin: {now.delta_version}."]
    lines += [] if now.snapshot_id is None else [f"Snapshot to pin: {now.snapshot_id}."]
    if coverage := now.coverage:
        bare = f" Only the type of {', '.join(coverage['uncovered'])} is checked." if coverage["uncovered"] else ""
        lines.append(f"Coverage: {coverage['covered']} of {coverage['columns']} columns.{bare}")
    lines += [f"Advice from {rule}: {detail}." for rule, detail in now.advice.items()]
    lines += [f"{rule}, as it is now declared, only advises ({status})." for rule, status in now.advising.items()]
    lines += [f"`dq impact {dataset}` shows what is suspect, and the way back."] if now.state == "suspect" else []
    for each in now.overrides:
        ending = f"{'ran' if each['expired'] else 'runs'} out at {each['expires_at'][:19]}Z"
        lines.append(f"{each['actor']} overrode {each['version']}, which {ending}: {each['reason']}")
    lines += [
        f"The sink {sink} is {count} behind; `dq sink {dataset}` catches up."
        for sink, count in now.sinks_behind.items()
    ]
    if now.sinks_behind and dataset not in opened.datasets:
        from dq_platform.insights import withdrawing

        lines += withdrawing.sink_notices(opened, dataset.partition(".")[2])
    for line in lines:
        output.say(line, indent=2)
    for each in now.owed[:OWED_SHOWN]:
        ways = (
            "`dq run {0}` judges it again"
            if each["kind"] == "unchecked"
            else "`dq dismiss {0} {1} --reason REASON` accepts that"
        )
        output.say(
            output.word(each["kind"].replace("_", " ")),
            f" {each['why']}. {ways.format(dataset, each['version'])}.",
            indent=2,
        )
    for held in timeline_of(opened, dataset).held if now.held else ():
        if held.id in now.held:
            output.say(output.word("held"), f" {held.id} ({held.source}): {held.message}", indent=2)
    return FINE if now.state == "good" else NOT_GOOD


def verdicts(
    dataset: DatasetName, version: OnlyVersion = None, json: AsJson = False, project: ProjectFolder = None
) -> int:
    """List every verdict, oldest first."""
    record = open_project(project, dataset, create=False).record(dataset)
    found = record.verdicts.listed(version and record.versions.find(version).id)
    if json:
        for verdict in found:
            output.emit(verdict)
    elif found:
        rows = (
            [
                v["version"],
                v["assertion"],
                output.word(v["outcome"]),
                "retroactive" if v["retroactive"] else v["status"] or v["action"],
                v["detail"],
            ]
            for v in found
        )
        output.table(["version", "assertion", "outcome", "action", "detail"], rows)
    else:
        output.say(f"There are no verdicts yet. Start with `dq ingest {dataset} FILE`.")
    return FINE


def schema(dataset: DatasetName, json: AsJson = False, project: ProjectFolder = None) -> int:
    """Show each shape that the dataset has served, and what the YAML would change."""
    table = open_project(project, dataset, create=False).table(dataset)
    from dq_platform.history.schema_history import shapes
    from dq_platform.tables.silver import SilverTable

    if not isinstance(table, SilverTable):
        raise UsageError(f"{dataset} is a watched table, whose own log holds its schemas.")
    found = shapes(table)
    for shape in found:
        if json:
            output.emit(asdict(shape))
            continue
        declared = "declared, and refused: it needs a new schema_v" if shape.is_refused else "declared, not yet served"
        when = f"since {shape.since:%Y-%m-%d %H:%M} UTC, version {shape.version}" if shape.since else declared
        output.say(output.word(shape.schema_v), f"  {when}  {shape.table}")
        for line in shape.changes or [f"{name}: {kind}" for name, kind in shape.columns.items()]:
            output.say(line, indent=2)
    return NOT_GOOD if found[-1].is_refused else FINE


def query(
    sql: Annotated[str, typer.Argument(metavar="SQL")], json: AsJson = False, project: ProjectFolder = None
) -> int:
    """Run DuckDB SQL over a DATASET in silver, history, quarantine or condemned, and over insight.TABLE."""
    from dq_platform.query import cautions, query

    batches = query(opened := open_project(project, create=False), sql)
    names = next(batches).schema.names
    for line in cautions(opened, sql):
        output.say(line, to=output.errors)
    names = [name if name not in names[:at] else f"{name}_{at}" for at, name in enumerate(names)]
    rows = (row for batch in batches for row in zip(*map(_values, batch.columns), strict=True))
    if json:
        for row in rows:
            output.emit(dict(zip(names, row, strict=True)))
        return FINE
    output.table(names, [row for _, row in zip(range(ROWS_SHOWN), rows, strict=False)])
    if next(rows, None):
        output.say(f"Only the first {ROWS_SHOWN} rows are shown. --json prints them all.", indent=2)
    return FINE


def _values(column: Any) -> Any:
    try:
        return column.to_pylist()
    except OverflowError:
        raise UsageError("A date in the result is outside the years 1 to 9999. Cast it to VARCHAR.") from None


def _report_of(record: "Record", version: str) -> "Report":
    from dq_platform.model.records import Report

    judgement = record.judgements.of(record.versions.get(version))
    return judgement.report if judgement else Report()


def quarantine(
    dataset: DatasetName,
    code: OnlyCode = None,
    version: OnlyVersion = None,
    condemned: Annotated[bool, typer.Option("--condemned", help="Condemned rows instead.")] = False,
    export: Annotated[
        Path | None, typer.Option(help="Write the rows to a new .csv or .xlsx file, to correct and ingest.")
    ] = None,
    show_pii: Annotated[bool, typer.Option("--show-pii", help="Do not mask pii columns.")] = False,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Show the rows that were set aside, by code and version."""
    table = open_project(project, dataset, create=False).table(dataset)
    from dq_platform.quarantine import exporting, replaying
    from dq_platform.quarantine.rows import may_hold_pii, set_aside_rows, versions_with_rows
    from dq_platform.quarantine.spelling import rows_to_export
    from dq_platform.readers.exports import MASKED

    only = version and table.record.versions.find(version).id
    layer, other = ("condemned", "quarantine") if condemned else ("quarantine", "condemned")
    # Each version has files of its own, so the summary reads only some.
    having = [] if export or json or only else versions_with_rows(table, layer, code)
    earlier, shown_versions = having[:-VERSIONS_SHOWN], having[-VERSIONS_SHOWN:]
    if export:
        rows = rows_to_export(table, layer, only, code)
    else:
        rows = set_aside_rows(table, layer, shown_versions if earlier else only, code)
    is_masked = not show_pii and may_hold_pii(table, rows)
    rows = exporting.masked(rows, table.dataset) if is_masked else rows
    if export:
        if export.exists() or not export.parent.is_dir():
            raise UsageError(
                f"{export} exists, and may hold corrections."
                if export.exists()
                else f"There is no folder {export.parent}."
            )
        rows = rows.filter(resolution="open")
        if not is_masked and (lacking := replaying.check_exportable(table, layer, rows)):
            output.say(
                f"Some rows were set aside before {', '.join(lacking)} was declared, and have no value there. "
                "Fill it in from the file in bronze.",
                to=output.errors,
            )
        count = exporting.export(rows, table, export, {MASKED: "yes"} if is_masked else {})
        masked = "Its pii columns are masked, so it cannot be ingested; --show-pii makes one that can."
        replay = f"dq replay {dataset} {shlex.quote(str(export))}{' --condemned --reason REASON' * condemned}"
        advice = masked if is_masked else f"Correct it, then run `{replay}`."
        output.say(
            f"Wrote {count:,} {'row' if count == 1 else 'rows'} to {export}. {advice if count else ''}",
            to=output.told(json),
        )
    elif json:
        for row in (row for batch in rows.collect_batches() for row in batch.iter_rows(named=True)):
            output.emit(row)
    else:
        counts = rows.group_by("source_file_id", "error_code", "resolution", maintain_order=True).len().collect()
        if len(counts):
            output.table(["version", "code", "resolution", "rows"], counts.rows())
            sample = rows.filter(resolution="open").head(SET_ASIDE_SHOWN).collect()
            shown = [
                "source_row",
                "error_code",
                *table.dataset.columns,
                *(["raw_row"] if sample["raw_row"].count() else []),
            ]
            if len(sample):
                output.console.print()
                reports = {id: _report_of(table.record, id) for id in sample["source_file_id"].unique()}
                places = (reports[id].place_of(row) for id, row in sample.select("source_file_id", "source_row").rows())
                cells = sample.select(*shown[1:], why=sample["error_causes"].list.join("; ")).rows()
                output.table([*shown, "why"], ([place, *row] for place, row in zip(places, cells, strict=True)))
            still_open = counts.filter(resolution="open")["len"].sum()
            more = f"{len(sample):,} of {still_open:,} open rows. --json or --export FILE gives all."
            output.say(more if still_open else "None of these is open.", indent=2)
            if earlier:
                left_out = f"That leaves out {counted(len(earlier), 'other version')} with rows in {layer}."
                output.say(f"{left_out} --version VERSION shows one.", indent=2)
        else:
            output.say(f"No rows of {dataset} match in {layer}.")
        others = None if condemned else [only] if only else versions_with_rows(table, other, code)[-1:]
        if others and len(set_aside_rows(table, other, others, code).head(1).collect()):
            output.say("Other rows were condemned; --condemned shows them.", indent=2)
    return FINE
