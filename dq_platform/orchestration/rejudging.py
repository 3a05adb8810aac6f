"""The asset whose backfill judges old versions by rules on probation, and the job that does so by itself."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import dagster as dg

from dq_platform.gate.rulebook import PROBATION
from dq_platform.history import backfill
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import STAGED
from dq_platform.orchestration import events
from dq_platform.orchestration.resources import DATASET_TAG, LANE_TAG, RESOURCE_KEYS, SLOW_LANE, UNATTENDED_TAG, in_run
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import rules_in_force

HINDSIGHT = "hindsight"


def low_priority_tags(dataset: Dataset) -> dict[str, str]:
    """Under a name of its own, so that new files do not wait for it."""
    return {
        DATASET_TAG: f"{dataset.name} ({HINDSIGHT})",
        LANE_TAG: SLOW_LANE,
        "dagster/priority": "-1",
        UNATTENDED_TAG: "true",
    }


def _judge(context: Context, only: Collection[str] | None) -> Iterator[dg.AssetCheckEvaluation]:
    for name, life in rules_in_force.book_of(context).lives.items():
        for found in backfill.backfill(context, name, only=only).findings if life.status == PROBATION else ():
            yield dg.AssetCheckEvaluation(
                events.key(STAGED, context.dataset.name),
                name,
                found.outcome == "pass",
                {"outcome": found.outcome, "status": PROBATION, "retroactive": True},
                severity=dg.AssetCheckSeverity.WARN,
                description=found.detail,
                partition=found.version,
            )


def hindsight_asset(dataset: Dataset, open_context: Callable[[], Context]) -> dg.AssetsDefinition:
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
        for evaluation in _judge(in_run(open_context(), context.op_execution_context), context.partition_keys):
            context.instance.report_runless_asset_event(evaluation)

    return hindsight


def hindsight_job(dataset: Dataset, open_context: Callable[[], Context]) -> dg.JobDefinition:
    @dg.op(name=f"look_back_{dataset.name}", required_resource_keys=RESOURCE_KEYS, out={})
    def look_back(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from _judge(in_run(open_context(), context), None)

    @dg.job(
        name=f"{HINDSIGHT}_{dataset.name}",
        description=f"Judges the recent versions of {dataset.name} by its rules on probation.",
        executor_def=dg.in_process_executor,
        run_tags=low_priority_tags(dataset),
    )
    def job() -> None:
        look_back()

    return job
