"""What a build reads: each dataset at a pinned Delta version, and the totals of those that are large."""

import tempfile
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from dq_platform.checks.metrics import some, summable
from dq_platform.checks.passes import row_bytes
from dq_platform.engines.local import Workspace
from dq_platform.engines.router import engine_for
from dq_platform.expressions import tree, types
from dq_platform.insights.dbt_project import SILVER, TOTALS, DbtProject
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import schema_of
from dq_platform.model.insights import ROW_COUNT, Totals
from dq_platform.pipeline import browsing
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.judging import precedent
from dq_platform.pipeline.judging.judge import engine_in
from dq_platform.pipeline.standing.states import insight_state, state_of
from dq_platform.record.insight_record import Pin
from dq_platform.tables.delta import Silver

# Grouping holds several copies of what it reads.
_GROUPING_WEIGHT = 4


def pins_of(site: Site, datasets: Sequence[str]) -> tuple[dict[str, Pin], list[str]]:
    """The datasets that are safe, and why the others are not."""
    pins, unsafe = {}, []
    for context in map(site.of, datasets):
        name, now = context.dataset.name, state_of(context)
        if now.state == "good" and now.last_known_good and now.delta_version is not None:
            version = context.ledger.version(now.last_known_good)
            pins[name] = Pin(context.dataset.record, version.id, version.source, version.arrival, now.delta_version)
        else:
            unsafe.append(
                f"{name} is {now.state}: {now.why}" if context.ledger.first_arrival() else f"{name} has never arrived"
            )
    return pins, unsafe


def why_not_to_publish(site: Site, table: str, datasets: Sequence[str]) -> list[str]:
    """What passed when the table was built may since be known to be wrong."""
    now = insight_state(site, table)
    return pins_of(site, datasets)[1] + ([] if now.state == "good" else [f"insight.{table} is {now.state}"])


def prepared(site: Site, dbt: DbtProject, pins: dict[str, Pin], scratch: Location) -> dict[str, dict[str, Any]]:
    """Where `Views` finds each of dbt's sources."""
    places: dict[str, dict[str, Any]] = {}
    for source in dbt.sources_of():
        name, dataset = source["identifier"], dbt.dataset_of(source)
        if dataset and source["schema"] == TOTALS:
            reduce(site.of(dataset), dbt.settings.totals[name], pins[dataset], scratch / name)
            places[f"{TOTALS}.{name}"] = {"uri": (scratch / name).uri}
        elif dataset:
            table = browsing.table_place(site.of(dataset))
            places[f"{SILVER}.{name}"] = {"uri": table.uri, "version": pins[dataset].delta_version}
    return places


def _park(folder: Location, names: dict[str, str], rows: pl.DataFrame) -> None:
    (folder / f"{uuid.uuid4().hex}.parquet").write_parquet(rows.rename(names))


def reduce(context: Context, totals: Totals, pin: Pin, target: Location) -> None:
    slots, settings = context.dataset.slots, context.project.settings.engines
    keys, summed = ([slots[name] for name in names] for names in (totals.group_by, totals.sum))
    sums = [tree.total(summable(slot.value)).only_if(some(tree.count_if(slot.value.is_set()))) for slot in summed]
    measures = {tree.column(f"total_{n}", each.type): each for n, each in enumerate(sums)}
    measures[tree.column("counted", types.INTEGER)] = tree.count_if(tree.TRUE)
    fields = [*(slot.value for slot in keys), *measures]
    names = dict(
        zip((field.value for field in fields), [*(slot.name for slot in (*keys, *summed)), ROW_COUNT], strict=True)
    )

    silver = Silver(context.lake, context.dataset, pin.delta_version)
    table = precedent.silver_table(context, silver.files(), [*keys, *summed])
    name = engine_for(silver.rows * row_bytes([*keys, *summed]) * _GROUPING_WEIGHT, settings)
    _park(target, names, pl.DataFrame(schema=schema_of(fields)))  # gives the columns, should there be no rows
    with (
        tempfile.TemporaryDirectory(dir=context.project.home) as spill,
        engine_in(context, name, Workspace(Path(spill), Path(spill))) as engine,
    ):
        engine.table(table).group(fields[: len(keys)], measures).each_batch(partial(_park, target, names))
    context.log("reduced", pin.version, engine=name, rows=silver.rows)
