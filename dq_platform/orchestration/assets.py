"""One dataset's assets and checks. One step takes the version that is the run's partition through all of them."""

from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from typing import Any

import dagster as dg

from dq_platform.ingest.runner import Runner
from dq_platform.model import records
from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import CONDEMNED, QUARANTINE, STAGED
from dq_platform.orchestration.events import Events
from dq_platform.orchestration.failures import SinksDown, Stop, plain_errors
from dq_platform.orchestration.keys import (
    BRONZE,
    DATASET_TAG,
    FILES_TAG,
    FRESHNESS,
    SILVER,
    STATE_CHECK,
    freshness_key,
    key,
    partitions,
    sink_key,
)
from dq_platform.orchestration.location import in_run
from dq_platform.orchestration.picture import (
    STOPPED,
    Picture,
    check_names,
    column_schema,
    partition_of,
    state_result,
    why_not_served,
)
from dq_platform.orchestration.projection import Projection
from dq_platform.project import Project
from dq_platform.sinks import shipping
from dq_platform.status.facts import timeline_of
from dq_platform.tables.base import Table

_DESCRIPTIONS = {
    BRONZE: "Each file's bytes, as they came.",
    STAGED: "Typed, valid rows that no reader can see yet.",
    QUARANTINE: "Rows that failed and may come back corrected.",
    CONDEMNED: "Rows that will not be tried again without a person.",
    SILVER: "The Delta table that readers see. Only versions that passed the gate.",
    records.COLUMNS_CHECK: "Every row has the declared cells and types.",
    records.CONTRACT_CHECK: "pandera accepts the staged files.",
    records.GATE_CHECK: "The version may be served.",
}
_WHEN_WATCHED = {
    BRONZE: "A commit to the watched table. Nothing is copied.",
    STAGED: "The table at that commit, judged.",
    SILVER: "The commits of the watched table that are safe to pin.",
}
_SHORTEST_POLICY = timedelta(minutes=1)  # Dagster's limit


def _specs(dataset: Dataset) -> list[dg.AssetSpec]:
    name, descriptions = dataset.name, _DESCRIPTIONS | (_WHEN_WATCHED if dataset.is_watched else {})
    descriptions[SILVER] = dataset.description or descriptions[SILVER]
    shared: dict[str, Any] = {"group_name": name, "partitions_def": partitions(dataset.record), "skippable": True}
    shared["tags"] = {"tier": str(dataset.tier)}
    parents = {BRONZE: [], STAGED: [key(BRONZE, name), *(key(SILVER, other) for other in sorted(dataset.inputs))]}
    layers = [
        dg.AssetSpec(
            key(layer, name),
            deps=parents.get(layer, [key(STAGED, name)]),
            description=descriptions[layer],
            metadata=column_schema(layer, dataset) if layer in (SILVER, QUARANTINE) else {},
            # The graph shows only the last part of a key, which all five share.
            kinds={layer, "deltalake"} if layer == SILVER else {layer},
            **shared,
        )
        for layer in (BRONZE, STAGED, QUARANTINE, CONDEMNED, SILVER)
    ]
    about: dict[str, Any] = {"deps": [key(SILVER, name)], "description": "A copy of what is served, outside the lake."}
    return [*layers, *(dg.AssetSpec(sink_key(name, it), kinds={it.type}, **about, **shared) for it in dataset.sinks)]


def _state_spec(name: str) -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec(STATE_CHECK, asset=key(SILVER, name), description="The table's state is `good`.")


def _check_specs(dataset: Dataset, in_force: Dataset) -> list[dg.AssetCheckSpec]:
    descriptions = _DESCRIPTIONS | {rule.name: rule.description or type(rule).__doc__ for rule in dataset.assertions}
    blocking = {rule.name for rule in in_force.assertions if in_force.action_of(rule) == "block"}
    blocking |= {records.CONTRACT_CHECK, records.GATE_CHECK}
    shared: dict[str, Any] = {"asset": key(STAGED, dataset.name), "partitions_def": partitions(dataset.record)}
    own = (
        dg.AssetCheckSpec(it, description=descriptions[it], blocking=it in blocking, **shared)
        for it in check_names(dataset)
    )
    return [*own, _state_spec(dataset.name)]


def freshness_specs(dataset: Dataset, in_force: Dataset) -> list[dg.AssetSpec]:
    """An asset for each freshness rule, with Dagster's own policy.

    Dagster goes by an asset's last materialization. On silver, a backfill or a file of old rows would look fresh.
    """
    declared = {rule.name for rule in dataset.assertions}
    return [
        dg.AssetSpec(
            freshness_key(dataset.name, rule.name),
            deps=[key(SILVER, dataset.name)],
            description=f"Materialized as of the newest {rule.column or 'delivery'} that is served.",
            group_name=dataset.name,
            kinds={FRESHNESS},
            freshness_policy=dg.FreshnessPolicy.time_window(max(rule.within, _SHORTEST_POLICY)),
        )
        for rule in in_force.assertions
        if isinstance(rule, Freshness) and rule.name in declared
    ]


def _take(context: dg.AssetExecutionContext, runner: Runner) -> Iterator[Any]:
    """Whichever assets are selected, the version meets the gate, so no manual run or backfill gets past it."""
    step, project, name = context.op_execution_context, runner.project, runner.name
    projection = Projection(project, Events.of_step(step, name), runner.table, seconds=2)
    if not step.has_partition_key:  # only `state` was asked for
        yield Picture.of(project, runner.table).state()
        return projection.sync()
    timeline = timeline_of(project, name)
    if not (chosen := {partition_of(each): each for each in timeline.versions}.get(step.partition_key)):
        raise Stop(step.log, f"{name} has no version {step.partition_key}. The sweeper removes this partition.")
    if DATASET_TAG not in step.run.tags:
        step.instance.add_run_tags(step.run_id, {DATASET_TAG: name, FILES_TAG: chosen.source})
    down = None
    if (
        timeline.latest[chosen.id] is chosen
        and list(runner.steps(runner.record.versions.get(chosen.id)))[-1].name == "promoted"
    ):
        down = shipping.failures(name, runner.ship(runner.table.dataset.sinks))

    picture = Picture.of(project, runner.table)
    version = next(each for each in picture.now.status.timeline.versions if each.arrival == chosen.arrival)
    selected = [asset for asset in picture.assets_of(version) if asset in context.selected_asset_keys]
    for asset, metadata in picture.metadata(version, selected):
        yield dg.MaterializeResult(asset_key=asset, metadata=metadata)
    for result in (*picture.results([version])[version.arrival], picture.state()):
        if (result.asset_key, result.check_name) in context.selected_asset_check_keys:
            yield result
    is_whole = step.run.asset_selection is None and step.run.asset_check_selection is None
    projection.sync(leave=step.partition_key if is_whole else None)
    if not version.promoted:
        raise Stop(step.log, why_not_served(version))
    if down:
        raise SinksDown(step.log, down)
    if trouble := picture.troubles.get(version.arrival):
        raise Stop(step.log, f"{version.source} is served, but {trouble}.")


def dataset_assets(
    dataset: Dataset,
    in_force: Dataset,
    open_project: Callable[[], Project],
    resources: Collection[str] = (),
    table: Table | None = None,
) -> dg.AssetsDefinition:
    """A dataset's assets from bronze to its sinks, and their checks. `in_force` has the rules that judge today."""
    name = dataset.name

    @dg.multi_asset(
        name=f"promote_{name}",
        specs=_specs(dataset),
        check_specs=_check_specs(dataset, in_force),
        can_subset=True,
        required_resource_keys=set(resources),
    )
    def promote(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with plain_errors(context.log):
            project = in_run(open_project(), context.op_execution_context)
            project.declared.require_variables(project.dataset(name))
            with project.record(name).lock():
                yield from _take(context, Runner(project, name, table))

    return promote


def stopped_asset(name: str, errors: str) -> dg.AssetsDefinition:
    """Stands in the graph for a dataset that errors in the YAML have stopped, and names them."""
    lines = "".join(f"\n    {line}" for line in errors.splitlines())
    spec = dg.AssetSpec(
        key(SILVER, name),
        description=f"Stopped by errors in the YAML. Mend them, and reload the definitions.\n{lines}",
        group_name=name,
        kinds={STOPPED},
    )

    @dg.multi_asset(name=f"promote_{name}", specs=[spec], check_specs=[_state_spec(name)], can_subset=True)
    def promote(context: dg.AssetExecutionContext) -> Iterator[Any]:
        if context.selected_asset_check_keys:
            yield state_result(name, STOPPED, errors)
        raise Stop(context.log, errors)

    return promote
