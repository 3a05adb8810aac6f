"""One dataset's assets and checks. Each calls one step of the runner for the version that is its partition."""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from dq_platform.ingest import attempts
from dq_platform.ingest.runner import Runner
from dq_platform.lake.location import Location
from dq_platform.model import records
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import CONDEMNED, QUARANTINE, STAGED, Version
from dq_platform.orchestration import events
from dq_platform.orchestration.backlog import land_files
from dq_platform.orchestration.events import BRONZE, SILVER, key
from dq_platform.orchestration.resources import DATASET_TAG, FILE_TAG, RESOURCE_KEYS, UNATTENDED_TAG, in_run
from dq_platform.orchestration.sinks import sink_assets, sink_key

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


def _spec(layer: str, dataset: Dataset, *deps: dg.AssetKey) -> dg.AssetSpec:
    descriptions = _DESCRIPTIONS | (_WHEN_WATCHED if dataset.is_watched else {})
    return dg.AssetSpec(
        key(layer, dataset.name),
        deps=deps,
        description=dataset.description if layer == SILVER and dataset.description else descriptions[layer],
        group_name=dataset.name,
        partitions_def=events.partitions(dataset),
        metadata={} if layer == BRONZE else events.column_schema(layer, dataset),
        # The graph shows only the last part of a key, which all five share.
        kinds={layer, "deltalake"} if layer == SILVER else {layer},
        tags={"tier": str(dataset.tier)},
    )


def _check_specs(dataset: Dataset) -> list[dg.AssetCheckSpec]:
    rules = {rule.name: rule for rule in dataset.assertions}
    return [
        dg.AssetCheckSpec(
            name,
            asset=key(STAGED, dataset.name),
            description=(rules[name].description or type(rules[name]).__doc__)
            if name in rules
            else _DESCRIPTIONS[name],
            blocking=dataset.action_of(rules[name]) == "block" if name in rules else name != records.COLUMNS_CHECK,
            partitions_def=events.partitions(dataset),
        )
        for name in events.check_names(dataset)
    ]


def dataset_assets(dataset: Dataset, open_runner: Callable[[], Runner]) -> list[dg.AssetsDefinition]:
    """A dataset's assets from bronze to its sinks, and their checks."""
    name = dataset.name

    def begin(step: dg.OpExecutionContext) -> tuple[Runner, Version]:
        runner = in_run(open_runner(), step)
        return runner, runner.record.versions.get(step.partition_key)

    @dg.multi_asset(name=f"land_{name}", specs=[_spec(BRONZE, dataset)], required_resource_keys=RESOURCE_KEYS)
    def land(context: dg.AssetExecutionContext) -> dg.MaterializeResult:  # type: ignore[type-arg]
        step = context.op_execution_context
        open_runner().project.declared.require_variables(dataset)
        if file := step.run.tags.get(FILE_TAG):
            land_files(in_run(open_runner(), step), [Location(file)])
        runner, version = begin(step)
        is_a_try = UNATTENDED_TAG in step.run.tags and not runner.record.decisions.on(version.arrival)
        if is_a_try and not attempts.may_try(runner, version):
            raise dg.Failure("This version has crashed too many runs, and has been given up.", allow_retries=False)
        return dg.MaterializeResult(metadata=events.bronze_metadata(runner.table.lake, version))

    # Quarantine is written in the same step as staged, before the checks, so that a block cannot stop it.
    inputs = [key(BRONZE, name), *(key(SILVER, other) for other in sorted(dataset.inputs))]
    staged = [
        _spec(STAGED, dataset, *inputs),
        *(_spec(layer, dataset, key(STAGED, name)) for layer in records.SET_ASIDE_LAYERS),
    ]

    @dg.multi_asset(name=f"stage_{name}", specs=staged, required_resource_keys=RESOURCE_KEYS)
    def stage(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult]:  # type: ignore[type-arg]
        runner, version = begin(context.op_execution_context)
        for layer, metadata in events.staged_metadata(dataset, runner.stage(version)):
            yield dg.MaterializeResult(asset_key=key(layer, name), metadata=metadata)

    @dg.multi_asset_check(name=f"check_{name}", specs=_check_specs(dataset), required_resource_keys=RESOURCE_KEYS)
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        runner, version = begin(context.op_execution_context)
        for result in events.check_results(runner.table, version, runner.review(version)):
            yield dg.AssetCheckResult(asset_key=key(STAGED, name), **result)

    @dg.multi_asset(
        name=f"promote_{name}", specs=[_spec(SILVER, dataset, key(STAGED, name))], required_resource_keys=RESOURCE_KEYS
    )
    def promote(context: dg.AssetExecutionContext) -> dg.MaterializeResult:  # type: ignore[type-arg]
        runner, version = begin(context.op_execution_context)
        decision = runner.promote(version)
        if not decision.promoted:
            raise dg.Failure(f"Held ({decision.reason}). {decision.message}", allow_retries=False)
        return dg.MaterializeResult(metadata=events.silver_metadata(runner.table, version))

    return [land, stage, check, promote, *sink_assets(dataset, open_runner)]


def ingest_job(dataset: Dataset) -> Any:
    """The job that takes one version through all of them."""
    selection = dg.AssetSelection.assets(
        *(key(layer, dataset.name) for layer in (BRONZE, STAGED, QUARANTINE, CONDEMNED, SILVER)),
        *(sink_key(dataset, sink) for sink in dataset.sinks),
    )
    description = f"Takes one version of {dataset.name} through the gate."
    # A process for each step would cost more than a small file's whole run.
    return dg.define_asset_job(
        f"ingest_{dataset.name}",
        selection,
        description=description,
        executor_def=dg.in_process_executor,
        run_tags={DATASET_TAG: dataset.name},
    )
