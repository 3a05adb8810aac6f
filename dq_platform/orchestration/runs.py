"""Runs started from the command line. They execute in this process and are stored where the UI finds them."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import dagster as dg

from dq_platform.authoring.scaffold import dagster_home
from dq_platform.model.records import Version
from dq_platform.orchestration import events
from dq_platform.orchestration.project_definitions import build_definitions
from dq_platform.orchestration.resources import ENGINE_TAG
from dq_platform.pipeline import landing
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.results import Result, result_of
from dq_platform.storage.location import Location

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Runner:
    def __init__(self, context: Context, instance: dg.DagsterInstance) -> None:
        self._context, self._instance = context, instance
        name = context.dataset.name
        self._job = build_definitions(context.project, [name]).resolve_job_def(f"ingest_{name}")

    def ingest(self, file: Location) -> Result:
        # The version is the run's partition, so the bytes are hashed, and with that copied, before it starts.
        context = replace(self._context, run_id=str(uuid.uuid4()))
        with context.lock():
            landed = landing.land(context, file)
            if landed.is_repeat:
                return result_of(context, landed.version, repeat_of=file.name)
            return self.run(landed.version, context.run_id)

    def run(self, version: Version, run_id: str | None = None) -> Result:
        context = self._context
        self._instance.add_dynamic_partitions(str(events.partitions(version.dataset).name), [version.id])
        tags = {"dq/source": version.source} | ({ENGINE_TAG: context.engine} if context.engine else {})
        with context.lock():
            try:
                self._job.execute_in_process(_QUIET, self._instance, version.id, run_id=run_id, tags=tags)
            except (dg.Failure, dg.DagsterError):
                # A hold fails the run by design. Anything else has left no decision, or no hold.
                decided = context.ledger.decision(version.arrival)
                if decided is None or decided.reason is None:
                    raise
            return result_of(context, version)


@contextmanager
def open_runner(context: Context) -> Iterator[Runner]:
    # Dagster creates its tables on first use, and two processes must not both try.
    with context.database.lock("(dagster)"):
        instance = dg.DagsterInstance.from_config(str(dagster_home(context.project)))
        instance.get_runs_count(), instance.has_dynamic_partition("", ""), instance.schedule_storage
    with instance:
        yield Runner(context, instance)
