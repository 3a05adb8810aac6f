"""dbt's models as assets downstream of silver, its tests as their checks, and the outbox after them."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import dagster as dg

from dq_platform.insights import building, inputs, publishing, purging, sending
from dq_platform.insights.building import BuildOutcome
from dq_platform.insights.dbt_project import DbtProject
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.orchestration import keys
from dq_platform.orchestration.failures import Stop, plain_errors
from dq_platform.orchestration.keys import DATASET_TAG, UNATTENDED_TAG
from dq_platform.orchestration.liveness import live_runs
from dq_platform.orchestration.location import S3, connected, in_run
from dq_platform.project import Project
from dq_platform.record.insight_record import INSIGHTS

BUILD_JOB, PUBLISH_JOB = "build_insights", "publish_insights"
GROUP = "insights"
INSIGHT_LAYERS = ("insight", "seed", "outbox")
_UNIQUE_ID = "dagster_dbt/unique_id"


def _model_assets(
    dbt: DbtProject,
    open_project: Callable[[], Project],
    resources: Collection[str],
    told: Callable[[BuildOutcome], None],
) -> dg.AssetsDefinition:
    from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, dbt_assets

    class Translator(DagsterDbtTranslator):
        def get_asset_key(self, node: Mapping[str, Any]) -> dg.AssetKey:
            if node["resource_type"] != "source":
                return keys.key("insight" if node["resource_type"] == "model" else "seed", node["alias"].lower())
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
        """Builds all models, whichever are selected, because each build starts from an empty database."""
        with plain_errors(context.log):
            project = in_run(open_project(), context.op_execution_context)
            outcome = building.build(project, DbtProject.of(project.declared))
            purging.purge(project)
        told(outcome)
        if outcome.name == building.SKIPPED:
            raise Stop(context.log, outcome.message)
        yield from _materializations(context, project) if outcome.name == building.BUILT else ()
        yield from _check_results(context, outcome)
        if outcome.name == building.FAILED:
            raise Stop(context.log, outcome.message)

    return models


def _materializations(context: dg.AssetExecutionContext, project: Project) -> Iterator[Any]:
    served, assets = project.insights.served(), context.assets_def
    assert served
    order = dg.Definitions(assets=[assets]).resolve_asset_graph().toposorted_asset_keys
    for key in (key for key in order if key in context.selected_asset_keys):
        metadata: dict[str, Any] = {}
        if key.path[0] == "insight" and (built := served.tables.get(key.path[1])):
            pins = {name: served.inputs[name] for name in built.datasets}
            read = {name: f"{pin.version} (Delta version {pin.delta_version})" for name, pin in pins.items()}
            metadata = {"dagster/row_count": built.rows, "delta version": built.delta_version, "inputs": read}
        yield dg.MaterializeResult(asset_key=key, metadata=metadata)


def _check_results(context: dg.AssetExecutionContext, outcome: BuildOutcome) -> Iterator[dg.AssetCheckResult]:
    """A test that did not run never passes."""
    for spec in context.assets_def.check_specs:
        status, failures = outcome.results.get(spec.metadata[_UNIQUE_ID], ("skipped", None))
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

    def publish(context: dg.AssetExecutionContext) -> Iterator[Any]:
        project = in_run(open_project(), context.op_execution_context)
        for publisher in publishing.publishers(project):
            unsafe = inputs.why_not_to_publish(project, publisher.name, publisher.build.tables[publisher.name].datasets)
            if not unsafe and (done := publisher.publish()):
                metadata = {"sequence": done.sequence, "insights": done.insights, "messages": done.chunks}
                yield dg.MaterializeResult(asset_key=keys.key("outbox", done.name), metadata=metadata)
        purging.purge(project)
        dead_before = sending.backlog(project)["dead"]
        faults, dead = sending.send(project), sending.backlog(project)["dead"] - dead_before
        if faults or dead:
            raise Stop(context.log, " ".join([*faults, *[f"{dead:,} messages were dead-lettered."] * bool(dead)]))

    return (
        [dg.multi_asset(name="publish", specs=specs, required_resource_keys=set(resources))(publish)] if specs else []
    )


def _sensor(
    declared: Declarations, open_project: Callable[[], Project], resources: Collection[str], jobs: list[Any]
) -> dg.SensorDefinition:
    @dg.sensor(
        name="insights",
        description="Builds when an input has been promoted and all are safe, and sends what is still in the outbox.",
        jobs=jobs,
        required_resource_keys={S3}.intersection(resources),
        minimum_interval_seconds=int(declared.settings.sensors.every.total_seconds()),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def insights(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        project = connected(open_project(), context.resources)
        dbt = DbtProject.of(project.declared)
        if stopped := next(filter(project.declared.why_stopped, dbt.datasets_of()), None):
            return dg.SkipReason(f"{stopped} is stopped. {project.declared.why_stopped(stopped)}")
        if project.database.is_locked(INSIGHTS) or INSIGHTS in live_runs(context.instance, project.database):
            return dg.SkipReason("The last run has not ended.")
        idle, last = building.not_needed(project, dbt), project.insights.last_try()
        basis = building.basis_of(dbt, inputs.pins_of(project, dbt.datasets_of())[0])
        if not idle and last and last.basis == basis and last.failure:
            idle = BuildOutcome(building.FAILED, last.failure)
        if idle and not (jobs[1:] and _has_post(project, idle)):
            return dg.SkipReason(idle.message)
        # A run that crashes records nothing, and is tried again once a sweep.
        job, period = (
            PUBLISH_JOB if idle else BUILD_JOB,
            int(time.time() // declared.settings.sensors.sweep.total_seconds()),
        )
        return dg.RunRequest(f"{job} {basis} {last and last.id} {period}", job_name=job, tags={UNATTENDED_TAG: "true"})

    return insights


def _has_post(project: Project, idle: BuildOutcome) -> bool:
    unpublished = (not each.is_published for each in publishing.publishers(project))
    return bool(sending.backlog(project)["waiting"]) or (idle.name == building.UNCHANGED and any(unpublished))


def insight_definitions(
    declared: Declarations,
    open_project: Callable[[], Project],
    resources: Collection[str] = (),
    told: Callable[[BuildOutcome], None] = lambda _: None,
) -> dg.Definitions:
    """The assets, jobs and sensor of the insights. `told` hears how each build went."""
    models = _model_assets(DbtProject.of(declared), open_project, resources, told)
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
