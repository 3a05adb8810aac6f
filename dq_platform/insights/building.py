"""Builds dbt models on pinned inputs, in a database of its own, and serves each whose models and tests all succeed.

Commit point: the build's row in the state database, which names each table's Delta version, and the older build of each
table that it leaves as it was. Readers of the Delta tables themselves see each a moment earlier, and only after its
tests have passed.
"""

import json
import logging
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
from deltalake import Schema, write_deltalake
from deltalake.exceptions import DeltaError

from dq_platform.engines.connections import duckdb_config
from dq_platform.insights import inputs, planning, views
from dq_platform.insights.dbt_project import DbtProject
from dq_platform.insights.lineage import Tracer
from dq_platform.insights.planning import Plan
from dq_platform.lake.location import Location
from dq_platform.lake.outages import raise_if_outage
from dq_platform.model import error_texts
from dq_platform.model.error_texts import described
from dq_platform.model.fields import counted
from dq_platform.project import Project
from dq_platform.record.insight_record import INSIGHTS, Build, Built, Withheld
from dq_platform.tables.delta_log import open_table

BUILT, PARTIAL, UNCHANGED, SKIPPED, FAILED = "built", "partial", "unchanged", "skipped", "failed"
_BATCH_ROWS = 100_000
_FAILURES_SHOWN = 5
# dbt reports errors only as text. The kinds are listed, because a line of a value could look like one.
_ERROR_KINDS = "Runtime|Compilation|Database|Binder|Catalog|Parser|Conversion|Constraint|IO|Invalid Input|Out of Memory"
# Delta has no unsigned types, and delta-rs would take the signed one of the same size.
_SIGNED = {"UTINYINT": "SMALLINT", "USMALLINT": "INTEGER", "UINTEGER": "BIGINT", "UBIGINT": "DECIMAL(20,0)"}
_UNSIGNED = re.compile(rf"\b({'|'.join(_SIGNED)})(?=[,)\[]|$)")
_SUCCEEDED = ("success", "pass", "warn")

Results = dict[str, dict[str, Any]]
"""What dbt reports, by node."""


@dataclass(frozen=True)
class BuildOutcome:
    """How a build went."""

    name: str
    message: str
    results: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    """By dbt node: its status, and for a test the number of failing rows."""
    build: Build | None = None
    left: dict[str, str] = field(default_factory=dict)
    """The tables that were asked for and could not be served, with the reason."""

    @property
    def is_whole(self) -> bool:
        """Whether every table that was asked for is up to date."""
        return self.name in (BUILT, UNCHANGED)


def _left(plan: Plan, withheld: dict[str, str]) -> dict[str, str]:
    return {table: "; ".join(reasons) for table, reasons in plan.skipped.items()} | withheld


def _sentences(plan: Plan, withheld: dict[str, str]) -> Iterator[str]:
    for why in dict.fromkeys(withheld.values()):
        yield f"{why}. Withheld: {', '.join(table for table in withheld if withheld[table] == why)}."
    if plan.skipped:
        which = f" {', '.join(plan.skipped)}" if plan.ready or withheld else ""
        yield f"Skipped{which}, because {'; '.join(sorted({it for each in plan.skipped.values() for it in each}))}."


def not_needed(
    project: Project, dbt: DbtProject, tables: Collection[str] | None = None, retry: bool = True
) -> BuildOutcome | None:
    """Why there is nothing to build, if that is so. Without `retry`, what has failed waits for a change."""
    plan = planning.plan(project, dbt, tables)
    if plan.is_due(project, retry):
        return None
    asked = {*plan.ready, *plan.refused}
    withheld = {table: each.why for table, each in project.insights.withheld().items() if table in asked}
    if not (left := _left(plan, withheld)):
        return BuildOutcome(UNCHANGED, "The inputs and the models are those of the last build.")
    return BuildOutcome(FAILED if withheld else SKIPPED, " ".join(_sentences(plan, withheld)), left=left)


def build(project: Project, dbt: DbtProject, tables: Collection[str] | None = None) -> BuildOutcome:
    """Builds these tables, by default all. One that fails, or whose input is unsafe, is not touched."""
    with project.database.lock(INSIGHTS):
        plan = planning.plan(project, dbt, tables)
        if plan.skipped and not (plan.ready or plan.is_due(project, retry=False)):
            return BuildOutcome(SKIPPED, " ".join(_sentences(plan, plan.refused)), left=_left(plan, plan.refused))
        results, made, failed = _make(project, plan) if plan.ready else ({}, {}, {})
        withheld = failed | plan.refused
        told = list(_sentences(plan, withheld))
        told += [f"dbt's log is {_log(project)}."] if failed else []
        _record(project, plan, made, withheld, " ".join(told) if withheld else None)
        recorded = project.insights.last_try()
    name = BUILT if not told else PARTIAL if made else FAILED if withheld else SKIPPED
    project.log(name, level=logging.ERROR if withheld else logging.INFO, tables=sorted(made), withheld=sorted(withheld))
    rows = ", ".join(f"{table} ({counted(each.rows, 'row')})" for table, each in made.items())
    serving = [f"Serving {rows or 'no tables'}."] if made or not told else []
    statuses = {id: (each["status"], each.get("failures")) for id, each in results.items()}
    return BuildOutcome(name, " ".join([*serving, *told]), statuses, recorded, _left(plan, withheld))


def _record(
    project: Project, plan: Plan, made: dict[str, Built], withheld: dict[str, str], failure: str | None
) -> None:
    """Tables that this build did not make stay as they were, unless their models have gone."""
    record, others, pins = project.insights, plan.dbt.tables.keys() - made.keys(), plan.pins_for(*plan.ready)
    kept = {table: build.id for table, build in record.served().items() if table in others}
    marks = {table: each for table, each in record.withheld().items() if table in others}
    marks |= {table: Withheld(why, plan.basis(table)) for table, why in withheld.items()}
    record.add(Build(planning.basis_of(plan.dbt, pins), pins, made, failure, project.run.id, kept, marks))


def _make(project: Project, plan: Plan) -> tuple[Results, dict[str, Built], dict[str, str]]:
    """Returns what dbt reports, the tables that were written, and why the others were not."""
    scratch, shared = project.declared.home / "scratch" / "(insights)", project.lake.scratch("_insights")
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        shared.remove()
        scratch.mkdir(parents=True)
        places = inputs.prepared(project, plan.dbt, plan.pins_for(*plan.ready), shared)
        (scratch / views.FILE).write_text(json.dumps(places))
        results, failed = _run_dbt(project, plan, scratch)
        sound = [table for table in plan.ready if table not in failed]
        made, unservable = _serve(project, plan.dbt, sound, scratch, places, results) if sound else ({}, {})
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        shared.remove()
    return results, made, dict(sorted((failed | unservable).items()))


def _log(project: Project) -> Location:
    """What dbt prints may quote rows, so it is kept in the lake."""
    return project.lake.logs() / "dbt.log"


def _run_dbt(project: Project, plan: Plan, scratch: Path) -> tuple[Results, dict[str, str]]:
    """Returns what dbt reports, and why each table that must be withheld must be."""
    dbt, report = plan.dbt, scratch / "target/run_results.json"
    needed = {id for table in plan.ready for id in dbt.needs[table] if dbt.graph.runs(id)}
    selection = ["--indirect-selection=empty", "--select", *sorted(map(dbt.graph.selector, needed))]
    done = dbt.run("build", scratch, *(() if needed.issuperset(filter(dbt.graph.runs, dbt.graph.nodes)) else selection))
    _log(project).write(done.stdout.encode())
    reported = json.loads(report.read_text())["results"] if report.exists() else []
    results = {each["unique_id"]: each for each in reported}
    faults = {id: _cause(dbt, each) for id, each in results.items() if each["status"] in ("error", "fail")}
    # dbt exits with 1 when it has run to the end and nodes have failed.
    if done.returncode and not (done.returncode == 1 and faults):
        return results, dict.fromkeys(plan.ready, "dbt stopped")
    succeeded = {id for id, each in results.items() if each["status"] in _SUCCEEDED}
    not_run = {id: f"dbt did not run {dbt.graph.nodes[id]['name']}" for id in sorted(needed - succeeded)}
    return results, _reaching(dbt, plan.ready, not_run) | _reaching(dbt, plan.ready, faults)


def _reaching(dbt: DbtProject, tables: Collection[str], faults: dict[str, str]) -> dict[str, str]:
    """The tables that need a node with a fault, each with its first few faults."""
    found = {table: [why for id, why in faults.items() if id in dbt.needs[table]] for table in tables}
    return {table: "; ".join(causes[:_FAILURES_SHOWN]) for table, causes in found.items() if causes}


def _cause(dbt: DbtProject, result: dict[str, Any]) -> str:
    name = dbt.graph.nodes.get(id := result["unique_id"], {}).get("name", id)
    if result["status"] != "fail":
        kinds = re.findall(rf"(?m)^\s*((?:{_ERROR_KINDS}) Error)\b", text := result["message"] or "")
        return f"{name} could not be built: {error_texts.withheld(kinds[-1] if kinds else 'an error', text)}"
    if id.startswith("unit_test."):
        return f"The unit test {name} fails"
    return f"The test {name} fails on {counted(result['failures'], 'row')}"


def _signed(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """The rows with each unsigned number, also inside a list or a struct, in a type that holds all of its values."""
    columns = []
    for at, (name, type) in enumerate(zip(rows.columns, map(str, rows.types), strict=True), 1):
        signed = _UNSIGNED.sub(lambda word: _SIGNED[word[0]], type)
        columns.append(duckdb.SQLExpression(f"#{at}" if signed == type else f"#{at}::{signed}").alias(name))
    return rows.select(*columns)


def _serve(
    project: Project,
    dbt: DbtProject,
    tables: list[str],
    scratch: Path,
    places: dict[str, dict[str, Any]],
    results: Results,
) -> tuple[dict[str, Built], dict[str, str]]:
    """Every table is read once before any is written, because a view can still fail, as can a type that Delta lacks."""
    config, served, faults = duckdb_config(project.settings.engines.duckdb), {}, {}
    with duckdb.connect(scratch / "build.duckdb", config=config) as connection:
        views.Views(places).create(connection)
        relations = {name: dbt.tables[name]["relation_name"] for name in tables}
        for name in tables:
            try:
                if dbt.tables[name]["config"]["materialized"] not in ("table", "incremental"):
                    connection.execute(f'CREATE TABLE main."_{name}" AS FROM {relations[name]}')
                    relations[name] = f'main."_{name}"'
                Schema.from_arrow(connection.sql(f"FROM {relations[name]} LIMIT 0").to_arrow_table().schema)
            except Exception as error:
                faults[dbt.tables[name]["unique_id"]] = f"{name} cannot be served: {described(error)}"
        tracer = Tracer(dbt, connection, places, results)
        withheld = _reaching(dbt, tables, faults | tracer.undeclared())
        for name in (name for name in tables if name not in withheld):
            place = project.lake.insight(name)
            ((rows,),) = connection.sql(f"SELECT count(*) FROM {relations[name]}").fetchall()
            batches = _signed(connection.sql(f"FROM {relations[name]}")).to_arrow_reader(_BATCH_ROWS)
            try:
                write_deltalake(
                    place.url, batches, mode="overwrite", schema_mode="overwrite", storage_options=place.storage_options
                )
            except DeltaError as error:  # as for the date 'infinity'
                raise_if_outage(error)
                withheld[name] = f"{name} cannot be written as a Delta table: {described(error)}"
                continue
            table, id = open_table(place), dbt.tables[name]["unique_id"]
            assert table
            untraced = [f"{s['source_name']}.{s['name']}" for s in dbt.sources_of(id) if not dbt.dataset_of(s)]
            traced = tracer.table(name)
            origins = [sorted(each) for each in traced.columns.values()]
            unfollowed = {why: sorted(reach) for why, reach in traced.unfollowed.items()}
            served[name] = Built(table.version(), rows, dbt.datasets_of(id), untraced, origins, unfollowed)
    return served, withheld
