"""What a build reads: each dataset at a pinned Delta version, and the totals of those that are large."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from dq_platform.checks.metrics import some, summable
from dq_platform.checks.passes import row_bytes
from dq_platform.expressions import tree, types
from dq_platform.insights.dbt_project import SILVER, TOTALS, DbtProject
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import schema_of
from dq_platform.model.acts import DROPPED
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.insights import ROW_COUNT, Totals
from dq_platform.model.records import ERASED
from dq_platform.project import Project
from dq_platform.record.dataset_record import Record
from dq_platform.record.insight_record import INSIGHTS, Build, Pin
from dq_platform.record.notes import PURGE_DUE, Notes
from dq_platform.status.facts import status_of
from dq_platform.status.index import state_of_rows
from dq_platform.status.pins import state_to_pin
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table

# Grouping holds several copies of what it reads.
_GROUPING_WEIGHT = 4


def pins_of(project: Project, datasets: Sequence[str]) -> tuple[dict[str, Pin], dict[str, str]]:
    """The datasets that are safe, and why the others are not."""
    pins, unsafe = {}, {}
    for name in datasets:
        if name not in project.datasets:
            stopped = project.declared.why_stopped(name)
            unsafe[name] = f"{name} is {'stopped by errors in the YAML' if stopped else 'no longer declared'}"
            continue
        if project.dataset(name).source.type in ("table", "iceberg", "parquet"):
            raise UsageError(f"dbt models can read silver and watched Delta tables, and {name} is neither.")
        try:
            now, record = state_to_pin(project, name), project.record(name)
        except DqError as error:
            unsafe[name] = f"{name} cannot be read: {str(error).rstrip('.')}"
            continue
        if now.state == "good" and now.delta_version is not None and (good := status_of(project, name).known_good):
            # The version that was promoted, so that a compaction is no reason to build again.
            version, is_watched = record.versions.get(good.newest.version), project.dataset(name).is_watched
            delta_version = now.delta_version if is_watched else good.commit.delta_version
            pins[name] = Pin(record.record, version.id, version.source, version.arrival, delta_version)
        else:
            has_arrived = record.versions.arrivals()
            unsafe[name] = f"{name} is {now.state}: {now.why}" if has_arrived else f"{name} has never arrived"
    return pins, unsafe


def why_not_to_publish(project: Project, table: str, build: Build) -> list[str]:
    """Why an insight must not be published. What passed when it was built may since be known to be wrong."""
    now, unsafe = state_of_rows(project, table, build), pins_of(project, build.tables[table].datasets)[1]
    return [*unsafe.values(), *([] if now.state == "good" else [f"insight.{table} is {now.state}"])]


def why_withdrawn(project: Project, table: str, build: Build) -> str | None:
    """Why the rows that a build gave a table must go, if what it read has been retracted, reprocessed or erased."""
    for name, pin in () if build.tables[table].emptied else build.pins_of(table).items():
        record = Record(project.database, pin.record)
        timeline, retracted = Timeline.read(record), record.acts.retractions()
        if any(it.decision.reason == ERASED and it.delta_version > pin.delta_version for it in timeline.commits):
            return f"rows of {name} were erased after it was built"
        purges = Notes(project.database, INSIGHTS).of(PURGE_DUE) if DROPPED in name else []
        if any(it.detail["record"] == pin.record and it.detail["delta_version"] > pin.delta_version for it in purges):
            return f"it was built on {name}, and rows have since been erased under that name"
        taken_back = {each.arrival for each in timeline.decisions if each.retracts}
        for read in (each.promotion for each in timeline.intervals if each.covers(pin.delta_version)):
            if read.version in retracted or read.arrival in taken_back:
                fate = "retracted" if read.version in retracted else "read again"
                return f"it was built on version {read.version} of {name}, which has since been {fate}"
    return None


def prepared(project: Project, dbt: DbtProject, pins: dict[str, Pin], scratch: Location) -> dict[str, dict[str, Any]]:
    """Where `Views` finds each of dbt's sources that is pinned."""
    places: dict[str, dict[str, Any]] = {}
    for source in dbt.sources_of():
        name, dataset = source["identifier"], dbt.dataset_of(source)
        if not dataset or dataset not in pins:
            continue
        if source["schema"] == TOTALS:
            reduce(project, project.table(dataset), dbt.settings.totals[name], pins[dataset], scratch / name)
            places[f"{TOTALS}.{name}"] = {"uri": (scratch / name).uri}
        else:
            table = project.table(dataset)
            places[f"{SILVER}.{name}"] = {
                "uri": table.location.uri,
                "version": table.readable(pins[dataset].delta_version),
            }
    return places


def _park(folder: Location, names: dict[str, str], rows: pl.DataFrame) -> None:
    (folder / f"{uuid.uuid4().hex}.parquet").write_parquet(rows.rename(names))


def reduce(project: Project, table: Table, totals: Totals, pin: Pin, target: Location) -> None:
    """Writes the totals of a pinned table to a folder of Parquet files."""
    slots = table.dataset.slots
    keys, summed = ([slots[name] for name in names] for names in (totals.group_by, totals.sum))
    sums = [tree.total(summable(slot.value)).only_if(some(tree.count_if(slot.value.is_set()))) for slot in summed]
    measures = {tree.column(f"total_{n}", each.type): each for n, each in enumerate(sums)}
    measures[tree.column("counted", types.INTEGER)] = tree.count_if(tree.TRUE)
    fields = [*(slot.value for slot in keys), *measures]
    names = dict(
        zip((field.value for field in fields), [*(slot.name for slot in (*keys, *summed)), ROW_COUNT], strict=True)
    )

    rows = table.rows_at(pin.delta_version).reading([*keys, *summed])
    size = table.row_count() * row_bytes([*keys, *summed]) * _GROUPING_WEIGHT
    _park(target, names, pl.DataFrame(schema=schema_of(fields)))  # gives the columns, should there be no rows
    with project.compute() as compute, compute.open(name := compute.engine_for(size)) as engine:
        engine.table(rows).group(fields[: len(keys)], measures).each_batch(partial(_park, target, names))
    project.log("reduced", table.dataset.name, pin.version, engine=name, rows=table.row_count())
