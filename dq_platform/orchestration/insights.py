"""dbt's models as assets downstream of silver, its tests as their checks, and the outbox and sinks after them."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import dagster as dg

from dq_platform.insights import building, copying, inputs, planning, publishing, purging, sending, withdrawing
from dq_platform.insights.building import BuildOutcome
from dq_platform.insights.dbt_project import DbtProject
from dq_platform.model.declarations import Declarations
from dq_platform.model.error_texts import withholding
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.fields import fingerprint
from dq_platform.orchestration import keys
from dq_platform.orchestration.failures import Stop, plain_errors
from dq_platform.orchestration.keys import DATASET_TAG, UNATTENDED_TAG
from dq_platform.orchestration.liveness import live_runs
from dq_platform.orchestration.location import S3, connected, in_run
from dq_platform.project import Project
from dq_platform.record.insight_record import INSIGHTS

BUILD_JOB, PUBLISH_JOB = "build_insights", "publish_insights"
GROUP = "insights"
_SINK = "insight_sink"
INSIGHT_LAYERS = ("insight", "seed", "outbox", _SINK)
_UNIQUE_ID = "dagster_dbt/unique_id"


def _model_assets(
    dbt: DbtProject,
    open_project: Callable[[], Project],
    resources: Collection[str],
    told: Callable[[BuildOutcome], None],
    tables: Collection[str] | None,
) -> dg.AssetsDefinition:
    from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, dbt_assets

    class Translator(DagsterDbtTranslator):
        def get_asset_key(self, node: Mapping[str, Any]) -> dg.AssetKey:
            if node["resource_type"] != "source":
                return keys.key("seed" if node["resource_type"] == "seed" else "insight", node["alias"].lower())
            dataset = dbt.dataset_of(dict(node))
            return keys.key(keys.SILVER, dataset) if dataset else super().get_asset_key(node)

        def get_group_name(self, node: Mapping[str, Any]) -> str:
            return GROUP

    translator = Translator(DagsterDbtTranslatorSettings(enable_duplicate_source_asset_keys=True))

    @dbt_assets(
        name="dbt_build",
        manifest=dbt.manifest,
        dagster_dbt_translator=translator,
        required_resource_keys=set(resources),
    )
    def models(context: dg.AssetExecutionContext) -> Iterator[Any]:
        """Serves the selected models. What they read is built too, because each build starts from an empty database."""
        chosen = {*context.selected_asset_keys, *(each.asset_key for each in context.selected_asset_check_keys)}
        asked = tables or {key.path[1] for key in chosen if key.path[0] == "insight"}
        with plain_errors(context.log):
            project = in_run(open_project(), context.op_execution_context)
            try:
                now = DbtProject.of(project.declared)
                # The whole job also builds a model that was added since the definitions were loaded.
                outcome = building.build(project, now, asked if asked and (tables or context.is_subset) else None)
            finally:
                withdrawing.withdraw(project, refills=False)
        told(outcome)
        if outcome.build:
            yield from _materializations(context, outcome)
            yield from _check_results(context, outcome)
        if not outcome.is_whole:
            raise Stop(context.log, outcome.message)

    return models


def _materializations(context: dg.AssetExecutionContext, outcome: BuildOutcome) -> Iterator[Any]:
    build, assets = outcome.build, context.assets_def
    assert build
    order = dg.Definitions(assets=[assets]).resolve_asset_graph().toposorted_asset_keys
    for key in (key for key in order if key in context.selected_asset_keys):
        if key.path[0] == "seed":
            if outcome.results.get(assets.specs_by_key[key].metadata[_UNIQUE_ID], ("skipped",))[0] == "success":
                yield dg.MaterializeResult(asset_key=key)
        elif built := build.tables.get(key.path[1]):
            pins = build.pins_of(key.path[1])
            read = {name: f"{pin.version} (Delta version {pin.delta_version})" for name, pin in pins.items()}
            metadata: dict[str, Any] = {"dagster/row_count": built.rows, "delta version": built.delta_version}
            yield dg.MaterializeResult(asset_key=key, metadata=metadata | {"inputs": read})


def _check_results(context: dg.AssetExecutionContext, outcome: BuildOutcome) -> Iterator[dg.AssetCheckResult]:
    """A test that did not run never passes. One of a table that was not tried keeps the result that it had."""
    tried = {*outcome.build.tables, *outcome.build.withheld.keys() & outcome.left} if outcome.build else set()
    for spec in (each for each in context.assets_def.check_specs if each.key in context.selected_asset_check_keys):
        id = spec.metadata[_UNIQUE_ID]
        if not (spec.asset_key.path[-1] in tried if spec.asset_key.path[0] == "insight" else id in outcome.results):
            continue
        status, failures = outcome.results.get(id, ("skipped", None))
        severity = dg.AssetCheckSeverity.ERROR if status in ("fail", "error") else dg.AssetCheckSeverity.WARN
        yield dg.AssetCheckResult(
            asset_key=spec.asset_key,
            check_name=spec.name,
            passed=status == "pass",
            severity=severity,
            metadata={"status": status, "failing rows": failures},
        )


def _outbox_assets(
    declared: Declarations, open_project: Callable[[], Project], resources: Collection[str]
) -> list[dg.AssetsDefinition]:
    specs = [
        dg.AssetSpec(
            keys.key("outbox", name),
            deps=[keys.key("insight", name)],
            description="The insights that changed, as messages.",
            group_name=GROUP,
            skippable=True,
        )
        for name in (declared.settings.insights.publish if declared.settings.insights else ())
    ]
    specs += [
        dg.AssetSpec(
            [_SINK, name, sink.label],
            deps=[keys.key("insight", name)],
            description="A copy of the table, with tokens in place of private values.",
            group_name=GROUP,
            skippable=True,
        )
        for name, sinks in (declared.settings.insights.sinks.items() if declared.settings.insights else ())
        for sink in sinks
    ]

    def publish(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with plain_errors(context.log):
            yield from send(context)

    def send(context: dg.AssetExecutionContext) -> Iterator[Any]:
        project = in_run(open_project(), context.op_execution_context)
        copied, behind = copying.catch_up(project)
        for copy in copied:
            if (key := dg.AssetKey([_SINK, copy.table, copy.sink.label])) in context.selected_asset_keys:
                rows = copy.build.tables[copy.table].rows
                yield dg.MaterializeResult(asset_key=key, metadata={"dagster/row_count": rows, "build": copy.build.id})
        for publisher in publishing.publishers(project):
            unsafe = inputs.why_not_to_publish(project, publisher.name, publisher.build)
            try:
                done = None if unsafe else publisher.publish()
            except DqError as refusal:  # the other tables must still go
                behind.append(str(refusal))
                continue
            if done:
                metadata = {"sequence": done.sequence, "insights": done.insights, "messages": done.chunks}
                yield dg.MaterializeResult(asset_key=keys.key("outbox", done.name), metadata=metadata)
        purging.purge(project)
        dead_before = sending.backlog(project)["dead"]
        faults = [*dict.fromkeys(behind), *sending.send(project)]
        dead = sending.backlog(project)["dead"] - dead_before
        if faults or dead:
            raise Stop(
                context.log,
                " ".join([*faults, *[f"{dead:,} messages were dead-lettered."] * bool(dead)]),
            )

    return (
        [dg.multi_asset(name="publish", specs=specs, required_resource_keys=set(resources))(publish)] if specs else []
    )


def _sensor(
    declared: Declarations, open_project: Callable[[], Project], resources: Collection[str], jobs: list[Any]
) -> dg.SensorDefinition:
    @dg.sensor(
        name="insights",
        description="When an input changes, builds the models whose inputs are safe. Sends what has not been sent.",
        jobs=jobs,
        required_resource_keys={S3}.intersection(resources),
        minimum_interval_seconds=int(declared.settings.sensors.every.total_seconds()),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def insights(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with withholding():
            return tick(context)

    def tick(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        project = connected(open_project(), context.resources)
        dbt = DbtProject.of(project.declared)
        if project.database.is_locked(INSIGHTS) or INSIGHTS in live_runs(context.instance, project.database):
            return dg.SkipReason("The last run has not ended.")
        idle = None if withdrawing.due(project) else building.not_needed(project, dbt, retry=False)
        last = project.insights.last_try()
        pins = inputs.pins_of(project, dbt.datasets_of())[0]
        basis = fingerprint([planning.basis_of(dbt, pins), dbt.settings.model_dump(mode="json")])
        if idle and not (jobs[1:] and _has_post(project)):
            return dg.SkipReason(idle.message)
        # A run that crashes records nothing, and is tried again once a sweep.
        job, period = (
            PUBLISH_JOB if idle else BUILD_JOB,
            int(time.time() // declared.settings.sensors.sweep.total_seconds()),
        )
        return dg.RunRequest(f"{job} {basis} {last and last.id} {period}", job_name=job, tags={UNATTENDED_TAG: "true"})

    return insights


def _has_post(project: Project) -> bool:
    unpublished = (each for each in publishing.publishers(project) if each.is_outdated or not each.is_published)
    return (
        sending.is_due(project)
        or any(not inputs.why_not_to_publish(project, each.name, each.build) for each in unpublished)
        or any(it.is_due() or it.has_withdrawn_rows() or it.has_private_values() for it in copying.copies(project))
    )


def insight_definitions(
    declared: Declarations,
    open_project: Callable[[], Project],
    resources: Collection[str] = (),
    told: Callable[[BuildOutcome], None] = lambda _: None,
    tables: Collection[str] | None = None,
) -> dg.Definitions:
    """The assets, jobs and sensor of the insights. `told` hears how each build went, and `tables` limits it."""
    models = _model_assets(DbtProject.of(declared), open_project, resources, told, tables)
    outbox = _outbox_assets(declared, open_project, resources)
    options: dict[str, Any] = {"executor_def": dg.in_process_executor, "run_tags": {DATASET_TAG: INSIGHTS}}
    jobs = [dg.define_asset_job(BUILD_JOB, [models, *outbox], **options)]
    jobs += [dg.define_asset_job(PUBLISH_JOB, outbox, **options)] if outbox else []
    return dg.Definitions(
        assets=[models, *outbox], jobs=jobs, sensors=[_sensor(declared, open_project, resources, jobs)]
    )


def insights_or_why_not(
    declared: Declarations, open_project: Callable[[], Project], resources: Collection[str]
) -> dg.Definitions:
    """Those definitions, or a sensor that says why there are none. A broken dbt project must not stop the gate."""
    try:
        return (
            insight_definitions(declared, open_project, resources) if declared.settings.insights else dg.Definitions()
        )
    except UsageError as error:
        why = str(error)

    @dg.sensor(
        name="insights", description=why, minimum_interval_seconds=3600, default_status=dg.DefaultSensorStatus.RUNNING
    )
    def unavailable() -> None:
        raise dg.Failure(f"{why}\nThen reload the definitions.")

    return dg.Definitions(sensors=[unavailable])
