"""Compaction and vacuum, on a schedule and in the lane that new files do not wait for."""

from collections.abc import Callable

import dagster as dg

from dq_platform.maintenance import tidying
from dq_platform.orchestration.resources import LANE_TAG, SLOW_LANE
from dq_platform.project import Project

TIDY = "tidy"


def tidy_definitions(cron: str | None, open_project: Callable[[], Project]) -> dg.Definitions:
    """The job that tidies every table, and its schedule."""

    @dg.op
    def compact_and_vacuum(context: dg.OpExecutionContext) -> None:
        done = tidying.tidy_all(open_project().running(id=context.run.run_id))
        if failed := [f"{each.table}: {each.error}" for each in done if each.error]:
            raise dg.Failure("\n".join(failed))

    @dg.job(name=TIDY, executor_def=dg.in_process_executor, run_tags={LANE_TAG: SLOW_LANE, "dagster/priority": "-1"})
    def job() -> None:
        """Compacts small files, and removes those that nothing kept refers to."""
        compact_and_vacuum()

    running = dg.DefaultScheduleStatus.RUNNING
    schedules = (
        [dg.ScheduleDefinition(job=job, cron_schedule=cron, execution_timezone="UTC", default_status=running)]
        if cron
        else []
    )
    return dg.Definitions(jobs=[job], schedules=schedules)
