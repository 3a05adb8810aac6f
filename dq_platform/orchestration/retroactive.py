"""The asset whose backfill judges old versions by rules on probation, and the job that does so by itself."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import dagster as dg

from dq_platform.gate.rulebook import PROBATION
from dq_platform.history import backfill
from dq_platform.ingest import rechecks
from dq_platform.ingest.runner import Runner
from dq_platform.model.dataset import Dataset
from dq_platform.orchestration import afterwards, events
from dq_platform.orchestration.resources import DATASET_TAG, LANE_TAG, RESOURCE_KEYS, SLOW_LANE, UNATTENDED_TAG, in_run
from dq_platform.status import rules

HINDSIGHT = "hindsight"


def low_priority_tags(dataset: Dataset) -> dict[str, str]:
    """The tags of a run that judges the past. It has a name of its own, so that new files do not wait for it."""
    return {
        DATASET_TAG: f"{dataset.name} ({HINDSIGHT})",
        LANE_TAG: SLOW_LANE,
        "dagster/priority": "-1",
        UNATTENDED_TAG: "true",
    }


def _judge(runner: Runner, only: Collection[str] | None) -> Iterator[dg.AssetCheckEvaluation]:
    project, dataset = runner.project, runner.name
    for name, life in rules.in_force(project, dataset).book.lives.items():
        for found in backfill.backfill(project, dataset, name, only=only).findings if life.status == PROBATION else ():
            metadata = {"outcome": found.outcome, "status": PROBATION, "retroactive": True}
            yield events.later_result(dataset, found.version, name, found.outcome == "pass", found.detail, metadata)


def hindsight_asset(dataset: Dataset, open_runner: Callable[[], Runner]) -> dg.AssetsDefinition:
    """The asset whose partitions are judged by the rules on probation."""

    @dg.asset(
        key=events.key(HINDSIGHT, dataset.name),
        deps=[events.key(events.SILVER, dataset.name)],
        description="Verdicts on promoted versions by the rules on probation. They promote and withdraw nothing.",
        group_name=dataset.name,
        kinds={HINDSIGHT},
        partitions_def=events.partitions(dataset),
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys=RESOURCE_KEYS,
    )
    def hindsight(context: dg.AssetExecutionContext) -> None:
        runner = in_run(open_runner(), context.op_execution_context)
        events.send(context.instance, dataset.name, _judge(runner, context.partition_keys))

    return hindsight


def hindsight_job(dataset: Dataset, open_runner: Callable[[], Runner]) -> dg.JobDefinition:
    """The job with which the sweeper has the past judged."""

    @dg.op(name=f"look_back_{dataset.name}", required_resource_keys=RESOURCE_KEYS, out={})
    def look_back(context: dg.OpExecutionContext) -> Iterator[Any]:
        runner = in_run(open_runner(), context)
        rechecks.recheck(runner.project, runner.name)
        afterwards.report(runner.project, runner.name, lambda: context.instance)
        yield from _judge(runner, None)

    @dg.job(
        name=f"{HINDSIGHT}_{dataset.name}",
        description=f"Judges recent versions of {dataset.name} by its rules on probation, and what is unjudged.",
        executor_def=dg.in_process_executor,
        run_tags=low_priority_tags(dataset),
    )
    def job() -> None:
        look_back()

    return job
