"""dbt's models as assets downstream of silver, its tests as their checks, and the outbox after them."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import dagster as dg

from dq_platform.insights import building, inputs, publishing, sending
from dq_platform.insights.building import Outcome
from dq_platform.insights.dbt_project import DbtProject
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.orchestration import events
from dq_platform.orchestration.requests import has_live_run
from dq_platform.orchestration.resources import DATASET_TAG, RESOURCE_KEYS, UNATTENDED_TAG, connections_of
from dq_platform.pipeline.context import Site
from dq_platform.record.insight_record import INSIGHTS

BUILD_JOB, PUBLISH_JOB = "build_insights", "publish_insights"
GROUP = "insights"
_UNIQUE_ID = "dagster_dbt/unique_id"


def _model_assets(
    dbt: DbtProject, open_site: Callable[[], Site], told: Callable[[Outcome], None]
) -> dg.AssetsDefinition:
    from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, dbt_assets

    class Translator(DagsterDbtTranslator):
        def get_asset_key(self, node: Mapping[str, Any]) -> dg.AssetKey:
            if node["resource_type"] != "source":
                return events.key("insight" if node["resource_type"] == "model" else "seed", node["alias"].lower())
            dataset = dbt.dataset_of(dict(node))
            return events.key(events.SILVER, dataset) if dataset else super().get_asset_key(node)

        def get_group_name(self, node: Mapping[str, Any]) -> str:
            return GROUP

    translator = Translator(DagsterDbtTranslatorSettings(enable_duplicate_source_asset_keys=True))

    @dbt_assets(
        name="dbt_build", manifest=dbt.manifest, dagster_dbt_translator=translator, required_resource_keys=RESOURCE_KEYS
    )
    def models(context: dg.AssetExecutionContext) -> Iterator[Any]:
        """Builds all models, whichever are selected, because each build starts from an empty database."""
        site = replace(open_site(), run_id=context.run.run_id, connections=connections_of(context.op_execution_context))
        outcome = building.build(site, DbtProject.of(site.project))
        told(outcome)
        if outcome.name == building.SKIPPED:
            context.log.warning(outcome.message)
            return
        yield from _materializations(context, site) if outcome.name == building.BUILT else ()
        yield from _check_results(context, outcome)
        if outcome.name == building.FAILED:
            raise dg.Failure(outcome.message, allow_retries=False)

    return models


def _materializations(context: dg.AssetExecutionContext, site: Site) -> Iterator[Any]:
    served, assets = site.insights.served(), context.assets_def
    assert served
    order = dg.Definitions(assets=[assets]).resolve_asset_graph().toposorted_asset_keys
    for key in (key for key in order if key in context.selected_asset_keys):
        metadata: dict[str, Any] = {}
        if key.path[0] == "insight" and (built := served.tables.get(key.path[1])):
            pins = {name: served.inputs[name] for name in built.datasets}
            read = {name: f"{pin.version} (Delta version {pin.delta_version})" for name, pin in pins.items()}
            metadata = {"dagster/row_count": built.rows, "delta version": built.delta_version, "inputs": read}
        yield dg.MaterializeResult(asset_key=key, metadata=metadata)


def _check_results(context: dg.AssetExecutionContext, outcome: Outcome) -> Iterator[dg.AssetCheckResult]:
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


def _outbox_assets(project: Declarations, open_site: Callable[[], Site]) -> list[dg.AssetsDefinition]:
    specs = [
        dg.AssetSpec(
            events.key("outbox", name),
            deps=[events.key("insight", name)],
            description="The insights that changed, as messages.",
            group_name=GROUP,
            skippable=True,
        )
        for name in (project.settings.insights.publish if project.settings.insights else ())
    ]

    def publish(context: dg.AssetExecutionContext) -> Iterator[Any]:
        site = replace(open_site(), run_id=context.run.run_id)
        for publisher in publishing.publishers(site):
            unsafe = inputs.why_not_to_publish(site, publisher.name, publisher.build.tables[publisher.name].datasets)
            if not unsafe and (done := publisher.publish()):
                metadata = {"sequence": done.sequence, "insights": done.insights, "messages": done.chunks}
                yield dg.MaterializeResult(asset_key=events.key("outbox", done.name), metadata=metadata)
        dead_before = sending.backlog(site)["dead"]
        faults, dead = sending.send(site), sending.backlog(site)["dead"] - dead_before
        if faults or dead:
            raise dg.Failure(
                " ".join([*faults, *[f"{dead:,} messages were dead-lettered."] * bool(dead)]), allow_retries=False
            )

    return [dg.multi_asset(name="publish", specs=specs)(publish)] if specs else []


def _sensor(project: Declarations, open_site: Callable[[], Site], jobs: list[Any]) -> dg.SensorDefinition:
    @dg.sensor(
        name="insights",
        description="Builds when an input has been promoted and all are safe, and sends what is still in the outbox.",
        jobs=jobs,
        minimum_interval_seconds=int(project.settings.sensors.every.total_seconds()),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def insights(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        site, dbt = open_site(), DbtProject.of(project)
        if site.database.is_locked(INSIGHTS) or has_live_run(context.instance, INSIGHTS):
            return dg.SkipReason("The last run has not ended.")
        idle, last = building.not_needed(site, dbt), site.insights.last_try()
        basis = building.basis_of(dbt, inputs.pins_of(site, dbt.datasets_of())[0])
        if not idle and last and last.basis == basis and last.failure:
            idle = Outcome(building.FAILED, last.failure)
        if idle and not (jobs[1:] and _has_post(site, idle)):
            return dg.SkipReason(idle.message)
        # A run that crashes records nothing, and is tried again once a sweep.
        job, period = (
            PUBLISH_JOB if idle else BUILD_JOB,
            int(time.time() // project.settings.sensors.sweep.total_seconds()),
        )
        return dg.RunRequest(f"{job} {basis} {last and last.id} {period}", job_name=job, tags={UNATTENDED_TAG: "true"})

    return insights


def _has_post(site: Site, idle: Outcome) -> bool:
    unpublished = (
        not (last := site.insights.last_published(each.name)) or last.build != each.build.id
        for each in publishing.publishers(site)
    )
    return bool(sending.backlog(site)["waiting"]) or (idle.name == building.UNCHANGED and any(unpublished))


def insight_definitions(
    project: Declarations, open_site: Callable[[], Site], told: Callable[[Outcome], None] = lambda _: None
) -> dg.Definitions:
    """`told` hears how each build went."""
    models, outbox = _model_assets(DbtProject.of(project), open_site, told), _outbox_assets(project, open_site)
    options: dict[str, Any] = {"executor_def": dg.in_process_executor, "run_tags": {DATASET_TAG: INSIGHTS}}
    jobs = [dg.define_asset_job(BUILD_JOB, [models, *outbox], **options)]
    jobs += [dg.define_asset_job(PUBLISH_JOB, outbox, **options)] if outbox else []
    return dg.Definitions(assets=[models, *outbox], jobs=jobs, sensors=[_sensor(project, open_site, jobs)])


def insights_or_why_not(project: Declarations, open_site: Callable[[], Site]) -> dg.Definitions:
    """A dbt project that is broken, or a missing extra, must not stop files from being judged."""
    try:
        return insight_definitions(project, open_site) if project.settings.insights else dg.Definitions()
    except UsageError as error:
        why = str(error)

    @dg.sensor(
        name="insights", description=why, minimum_interval_seconds=3600, default_status=dg.DefaultSensorStatus.RUNNING
    )
    def unavailable() -> None:
        raise dg.Failure(f"{why}\nThen reload the definitions.")

    return dg.Definitions(sensors=[unavailable])
