"""The asset whose backfill judges old versions by rules on probation, and the job that does so by itself."""

from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

from dq_platform.gate.rulebook import PROBATION
from dq_platform.history import backfill
from dq_platform.ingest import rechecks
from dq_platform.model.dataset import Dataset
from dq_platform.orchestration.events import Events
from dq_platform.orchestration.failures import plain_errors
from dq_platform.orchestration.keys import (
    DATASET_TAG,
    HINDSIGHT,
    SILVER,
    SLOW_LANE,
    UNATTENDED_TAG,
    key,
    partition_key,
    partitions,
)
from dq_platform.orchestration.location import CodeLocation, in_run
from dq_platform.orchestration.projection import Projection
from dq_platform.project import Project
from dq_platform.status import rules
from dq_platform.status.facts import timeline_of

HINDSIGHT_JOB = "dq_hindsight"


def lane_of(dataset: str) -> str:
    """The lock and the tag of a run that judges the past. They are not the dataset's, so new files do not wait."""
    return f"{dataset} ({HINDSIGHT})"


def request(dataset: str) -> dg.RunRequest:
    """Asks for a run that judges a dataset's past."""
    config, tags = {"ops": {"dq_look_back": {"config": {"dataset": dataset}}}}, {DATASET_TAG: lane_of(dataset)}
    return dg.RunRequest(job_name=HINDSIGHT_JOB, run_config=config, tags=tags | {UNATTENDED_TAG: "true"} | SLOW_LANE)


def _judge(context: dg.OpExecutionContext, project: Project, name: str, only: Collection[str] | None) -> None:
    for rule, life in rules.in_force(project, name).book.lives.items():
        if life.status == PROBATION:
            found = backfill.backfill(project, name, rule, only=only)
            context.log.info("%s fails %d of %d versions.", rule, len(found.having("fail")), len(found.findings))
    if not project.database.is_locked(name):  # its writer tells Dagster, or else the sensor does
        Projection(project, Events.of_step(context, name)).sync()


def hindsight_asset(dataset: Dataset, location: CodeLocation) -> dg.AssetsDefinition:
    """The asset whose partitions are judged by the rules on probation."""
    name = dataset.name
    spec = dg.AssetSpec(
        key(HINDSIGHT, name),
        deps=[key(SILVER, name)],
        description="Verdicts on promoted versions by the rules on probation. They promote and withdraw nothing.",
        group_name=name,
        kinds={HINDSIGHT},
        partitions_def=partitions(dataset.record),
        skippable=True,
    )

    @dg.multi_asset(
        name=f"{HINDSIGHT}__{name}",
        specs=[spec],
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys=set(location.resources),
    )
    def hindsight(context: dg.AssetExecutionContext) -> Iterator[Any]:
        step, asked = context.op_execution_context, set(context.partition_keys)
        with plain_errors(step.log):
            project = in_run(location.open(), step)
            with project.database.lock(lane_of(name)):
                record = project.dataset(name).record
                served = {partition_key(record, each): each for each in timeline_of(project, name).promoted}
                chosen = {partition: each for partition, each in served.items() if partition in asked}
                _judge(step, project, name, {each.id for each in chosen.values()})
        # A result of the step would stand for every partition of the run, including those that are held.
        for partition, version in chosen.items():
            yield dg.AssetMaterialization(spec.key, metadata={"file": version.source}, partition=partition)

    return hindsight


def hindsight_job(location: CodeLocation) -> dg.JobDefinition:
    """The job with which the sweeper has a dataset's past judged."""

    @dg.op(name="dq_look_back", config_schema={"dataset": str}, required_resource_keys=set(location.resources))
    def look_back(context: dg.OpExecutionContext) -> None:
        with plain_errors(context.log):
            project, name = in_run(location.open(), context), context.op_config["dataset"]
            with project.database.lock(lane_of(project.dataset(name).name)):
                rechecks.recheck(project, name)
                _judge(context, project, name, None)

    @dg.job(name=HINDSIGHT_JOB, executor_def=dg.in_process_executor, run_tags=SLOW_LANE)
    def job() -> None:
        """Judges a dataset's recent versions by its rules on probation, and whatever is served but unjudged."""
        look_back()

    return job
