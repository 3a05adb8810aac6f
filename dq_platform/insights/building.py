"""Builds every dbt model on pinned inputs, in a database of its own, and serves them only if all went well.

Commit point: the build's row in the state database, which names each table's Delta version. Readers of the Delta
tables themselves see each a moment earlier, and only after every test has passed.
"""

import json
import logging
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from deltalake import Schema, write_deltalake

from dq_platform import query
from dq_platform.engines.connections import duckdb_config
from dq_platform.insights import inputs, views
from dq_platform.insights.dbt_project import DbtProject
from dq_platform.model.fields import counted, fingerprint
from dq_platform.project import Project
from dq_platform.record.insight_record import INSIGHTS, Build, Built, Pin
from dq_platform.tables.delta_log import open_table

BUILT, UNCHANGED, SKIPPED, FAILED = "built", "unchanged", "skipped", "failed"
_BATCH_ROWS = 100_000
_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class BuildOutcome:
    """How a build went."""

    name: str
    message: str
    results: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    """By dbt node: its status, and for a test the number of failing rows."""


def basis_of(dbt: DbtProject, pins: dict[str, Pin]) -> str:
    """A digest that stays the same for as long as a build would give the same tables."""
    return fingerprint([dbt.fingerprint, {name: asdict(pin) for name, pin in pins.items()}])


def not_needed(project: Project, dbt: DbtProject) -> BuildOutcome | None:
    """Why there is nothing to build, if that is so."""
    pins, unsafe = inputs.pins_of(project, dbt.datasets_of())
    if unsafe:
        return BuildOutcome(SKIPPED, f"Skipped, because {'; '.join(unsafe)}.")
    served = project.insights.served()
    is_current = served and served.basis == basis_of(dbt, pins)
    return BuildOutcome(UNCHANGED, "The inputs and the models are those of the last build.") if is_current else None


def build(project: Project, dbt: DbtProject) -> BuildOutcome:
    """Builds every model, and serves the tables if all tests pass."""
    with project.database.lock(INSIGHTS):
        pins, unsafe = inputs.pins_of(project, dbt.datasets_of())
        if unsafe:
            return BuildOutcome(SKIPPED, f"Skipped, because {'; '.join(unsafe)}.")
        scratch, shared = project.declared.home / "scratch" / "(insights)", project.lake.scratch("_insights")
        try:
            shutil.rmtree(scratch, ignore_errors=True)
            shared.remove()
            scratch.mkdir(parents=True)
            places = inputs.prepared(project, dbt, pins, shared)
            (scratch / views.FILE).write_text(json.dumps(places))
            results, failure = _run_dbt(project, dbt, scratch)
            tables, failure = ({}, failure) if failure else _serve(project, dbt, scratch, views.Views(places))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            shared.remove()
        project.insights.add(Build(basis_of(dbt, pins), pins, tables, failure, project.run.id))
    project.log(FAILED if failure else BUILT, level=logging.ERROR if failure else logging.INFO, tables=sorted(tables))
    statuses = {each["unique_id"]: (each["status"], each.get("failures")) for each in results}
    rows = ", ".join(f"{name} ({counted(each.rows, 'row')})" for name, each in tables.items())
    return (
        BuildOutcome(FAILED, failure, statuses)
        if failure
        else BuildOutcome(BUILT, f"Serving {rows or 'no tables'}.", statuses)
    )


def _run_dbt(project: Project, dbt: DbtProject, scratch: Path) -> tuple[list[dict[str, Any]], str | None]:
    """What dbt prints may quote rows, so it is kept in the lake."""
    done, log, report = (
        dbt.run("build", scratch),
        project.lake.root / "logs/dbt.log",
        scratch / "target/run_results.json",
    )
    log.write(done.stdout.encode())
    results = json.loads(report.read_text())["results"] if report.exists() else []
    if not done.returncode:
        return results, None
    causes = [_cause(dbt, each) for each in results if each["status"] in ("error", "fail")][:_FAILURES_SHOWN]
    return results, f"{'; '.join(causes) or 'dbt stopped'}. The earlier tables are still served. dbt's log is {log}."


def _cause(dbt: DbtProject, result: dict[str, Any]) -> str:
    name = dbt.manifest["nodes"].get(result["unique_id"], {}).get("name", result["unique_id"])
    if result["status"] == "fail":
        return f"The test {name} fails on {counted(result['failures'], 'row')}"
    return f"{name} could not be built: {query.without_values(result['message'] or '')}"


def _serve(
    project: Project, dbt: DbtProject, scratch: Path, sources: views.Views
) -> tuple[dict[str, Built], str | None]:
    """Every table is read once before any is written, because a view can still fail, as can a type that Delta lacks."""
    config, served = duckdb_config(project.settings.engines.duckdb), {}
    with duckdb.connect(scratch / "build.duckdb", config=config) as connection:
        sources.register(connection)
        relations = {name: node["relation_name"] for name, node in dbt.tables.items()}
        for name, node in dbt.tables.items():
            try:
                if node["config"]["materialized"] not in ("table", "incremental"):
                    connection.execute(f'CREATE TABLE main."_{name}" AS FROM {relations[name]}')
                    relations[name] = f'main."_{name}"'
                Schema.from_arrow(connection.sql(f"FROM {relations[name]} LIMIT 0").to_arrow_table().schema)
            except Exception as error:
                cause = query.without_values(str(error)) if isinstance(error, duckdb.Error) else str(error)
                return {}, f"{name} cannot be served: {cause}. The earlier tables are still served."
        for name, node in dbt.tables.items():
            place = project.lake.insight(name)
            ((rows,),) = connection.sql(f"SELECT count(*) FROM {relations[name]}").fetchall()
            batches: pa.RecordBatchReader = connection.sql(f"FROM {relations[name]}").to_arrow_reader(_BATCH_ROWS)
            write_deltalake(
                place.url, batches, mode="overwrite", schema_mode="overwrite", storage_options=place.storage_options
            )
            table, id = open_table(place), node["unique_id"]
            assert table
            untraced = [f"{s['source_name']}.{s['name']}" for s in dbt.sources_of(id) if not dbt.dataset_of(s)]
            served[name] = Built(table.version(), rows, dbt.datasets_of(id), untraced)
    return served, None
