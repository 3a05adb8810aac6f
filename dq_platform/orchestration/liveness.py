"""Tells which of our runs are alive. A run holds the lock that its tag names, and a lock ends with its process."""

import time

import dagster as dg

from dq_platform.orchestration.events import UNFINISHED
from dq_platform.orchestration.keys import COMMAND_TAG, DATASET_TAG, UNATTENDED_TAG
from dq_platform.record.database import Database

# A run is without its lock while it starts and while it ends.
SILENT_SECONDS = 300


def live_runs(instance: dg.DagsterInstance, database: Database) -> dict[str, dg.DagsterRun]:
    """The unattended runs that are queued or under way, by their lock. One whose process has gone is marked failed."""
    found: dict[str, dg.DagsterRun] = {}
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
        # A run that someone has launched may have other steps, which hold no lock.
        if not ((lock := run.tags.get(DATASET_TAG)) and run.tags.keys() & {UNATTENDED_TAG, COMMAND_TAG}):
            continue
        is_queued = run.status == dg.DagsterRunStatus.QUEUED
        if is_queued or database.is_locked(lock) or _silence(instance, run) <= SILENT_SECONDS:
            found |= {lock: run} if UNATTENDED_TAG in run.tags else {}
        elif run.status == dg.DagsterRunStatus.STARTED:
            instance.report_run_failed(run, "The run's process has gone.")
    return found


def _silence(instance: dg.DagsterInstance, run: dg.DagsterRun) -> float:
    last = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    return time.time() - (last[0].timestamp if last else 0)


def is_monitored(instance: dg.DagsterInstance) -> bool:
    """Whether the daemon fails a run for which its launcher has no worker, as it does on Kubernetes."""
    return bool(instance.run_monitoring_enabled and instance.run_launcher.supports_check_run_worker_health)
