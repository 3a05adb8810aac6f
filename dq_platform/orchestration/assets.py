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
    FRESHNESS,
    SILVER,
    STATE_CHECK,
    freshness_key,
    key,
    partition_key,
    partitions,
    run_tags,
    sink_key,
)
from dq_platform.orchestration.location import in_run
from dq_platform.orchestration.picture import (
    STOPPED,
    Picture,
    check_names,
    column_schema,
    state_result,
    why_not_served,
)
from dq_platform.orchestration.projection import Projection
from dq_platform.project import Project
from dq_platform.status.facts import timeline_of
from dq_platform.status.timeline import VersionStatus
from dq_platform.tables.base import Table

_DESCRIPTIONS = {
    BRONZE: "Each file's bytes, as they came.",
    STAGED: "Typed, valid rows that no reader can see yet.",
    QUARANTINE: "Rows that failed and may come back corrected.",
    CONDEMNED: "Rows that will not be tried again without a person.",
    SILVER: "The Delta table that readers see. Only versions that passed the gate.",
    records.COLUMNS_CHECK: "Passes if every row has the declared cells and types.",
    records.CONTRACT_CHECK: "Passes if pandera accepts the staged files.",
    records.GATE_CHECK: "Passes if the version may be served.",
}
_WHEN_WATCHED = {
    BRONZE: "A commit to the watched table. Nothing is copied.",
    STAGED: "The table at that commit, judged.",
    SILVER: "The commits of the watched table that are safe to pin.",
}
_LAYERS = (BRONZE, STAGED, QUARANTINE, CONDEMNED, SILVER)
VERSIONS_A_RUN = 100
_SHORTEST_POLICY = timedelta(minutes=1)  # Dagster's limit


def _specs(dataset: Dataset, feeders: Collection[dg.AssetKey]) -> list[dg.AssetSpec]:
    name, descriptions = dataset.name, _DESCRIPTIONS | (_WHEN_WATCHED if dataset.is_watched else {})
    descriptions[SILVER] = dataset.description or descriptions[SILVER]
    shared: dict[str, Any] = {"group_name": name, "partitions_def": partitions(dataset.record), "skippable": True}
    shared["tags"] = {"tier": str(dataset.tier)}
    theirs = sorted({*map(dg.AssetKey, dataset.upstream_assets), *feeders})
    parents: dict[str, list[Any]] = {
        # Their partitions, if they have any, are not our versions.
        BRONZE: [dg.AssetDep(each, partition_mapping=dg.AllPartitionMapping()) for each in theirs],
        STAGED: [key(BRONZE, name), *(key(SILVER, other) for other in sorted(dataset.inputs))],
    }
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
        for layer in _LAYERS
    ]
    about: dict[str, Any] = {"deps": [key(SILVER, name)], "description": "A copy of what is served, outside the lake."}
    return [*layers, *(dg.AssetSpec(sink_key(name, it), kinds={it.type}, **about, **shared) for it in dataset.sinks)]


def _state_spec(name: str) -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec(
        STATE_CHECK, asset=key(SILVER, name), description="Passes while the table is safe to read."
    )


def check_descriptions(dataset: Dataset) -> dict[str, str | None]:
    """What each of a version's checks asks, by its name."""
    return _DESCRIPTIONS | {rule.name: rule.description or type(rule).__doc__ for rule in dataset.assertions}


def _check_specs(dataset: Dataset, in_force: Dataset) -> list[dg.AssetCheckSpec]:
    descriptions = check_descriptions(dataset)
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


def _is_subset(context: dg.AssetExecutionContext, dataset: Dataset) -> bool:
    checks = {check.name for check in context.selected_asset_check_keys if check.asset_key.path[0] == STAGED}
    return len(context.selected_asset_keys) < len(_LAYERS) + len(dataset.sinks) or checks < set(check_names(dataset))


def _results(context: dg.AssetExecutionContext, picture: Picture, version: VersionStatus) -> Iterator[Any]:
    """The step's own outputs, which later steps of the run wait for."""
    selected = [asset for asset in picture.assets_of(version) if asset in context.selected_asset_keys]
    for asset, metadata in picture.metadata(version, selected):
        yield dg.MaterializeResult(asset_key=asset, metadata=metadata)
    for result in (*picture.results([version])[version.arrival], picture.state()):
        if (result.asset_key, result.check_name) in context.selected_asset_check_keys:
            yield result


def _take(context: dg.AssetExecutionContext, runner: Runner) -> Iterator[Any]:
    """Whichever assets are selected, each version meets the gate, so no manual run or backfill gets past it."""
    step, project, name = context.op_execution_context, runner.project, runner.name
    timeline, asked = timeline_of(project, name), set(step.partition_keys if step.has_partitions else ())
    known = {partition_key(runner.record.record, each): each for each in timeline.versions}
    chosen = sorted((known[each] for each in asked if each in known), key=lambda version: version.arrival)
    if DATASET_TAG not in step.run.tags:
        step.instance.add_run_tags(step.run_id, run_tags(name, [each.source for each in chosen]))
    latest = [runner.record.versions.get(each.id) for each in chosen if timeline.latest[each.id] is each]
    promoted = [version for version in latest if runner.promote(version).promoted]
    down = runner.catch_up() if promoted else None

    picture, arrivals = Picture.of(project, runner.table), {each.arrival for each in chosen}
    versions = [each for each in picture.now.status.timeline.versions if each.arrival in arrivals]
    projection = Projection(project, Events.of_step(step, name), runner.table, seconds=2, seen=picture)
    if len(asked) == len(versions) == 1:
        yield from _results(context, picture, versions[0])
        projection.sync(leave=() if _is_subset(context, runner.table.dataset) else arrivals)
    else:  # an output would stand for every partition of the run, including those that are held
        projection.sync(thorough=not asked, again=arrivals, failing=arrivals)
        if (key(SILVER, name), STATE_CHECK) in context.selected_asset_check_keys:
            yield picture.state()
    reasons = [f"{name} has no version {each}." for each in sorted(asked - known.keys())]
    reasons += [why_not_served(each) for each in versions if not each.promoted]
    reasons += [f"{it.source} is served, but {why}." for it in versions if (why := picture.troubles.get(it.arrival))]
    if down or reasons:
        raise (SinksDown if down else Stop)(step.log, "\n".join([*filter(None, [down]), *reasons]))


def dataset_assets(
    dataset: Dataset,
    in_force: Dataset,
    open_project: Callable[[], Project],
    resources: Collection[str] = (),
    table: Table | None = None,
    feeders: Collection[dg.AssetKey] = (),
) -> dg.AssetsDefinition:
    """A dataset's assets from bronze to its sinks, and their checks. `in_force` has the rules that judge today.

    `feeders` are the gated assets whose frames it takes.
    """
    name = dataset.name

    @dg.multi_asset(
        name=f"promote_{name}",
        specs=_specs(dataset, feeders),
        check_specs=_check_specs(dataset, in_force),
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(VERSIONS_A_RUN),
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
