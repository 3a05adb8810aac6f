"""Runs started from the command line. They execute in this process and are stored where the UI finds them."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import dagster as dg
from dagster._core.instance.ref import InstanceRef

from dq_platform.authoring.scaffold import dagster_home
from dq_platform.connectors.folders import Listed
from dq_platform.ingest import contract
from dq_platform.ingest.results import Result
from dq_platform.ingest.runner import Runner
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.records import Version
from dq_platform.orchestration.assets import dataset_assets
from dq_platform.orchestration.bursts import INGEST_JOB, INGEST_STEP, Burst, bursting
from dq_platform.orchestration.events import Events
from dq_platform.orchestration.failures import SinksDown, Stop, plain_errors
from dq_platform.orchestration.keys import COMMAND_TAG, ENGINE_TAG, partition_key, partitions, run_tags
from dq_platform.orchestration.liveness import is_monitored
from dq_platform.orchestration.projection import Projection
from dq_platform.project import Project
from dq_platform.record.versions import Content
from dq_platform.status import rules

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
COMMAND = {COMMAND_TAG: "true"}
# A command prints to its own terminal. Capturing that would start four processes for each run.
_UNCAPTURED = {
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
}
_SECONDS_TO_TELL = 2  # a person is waiting, and the sensor does the rest


@dataclass
class _Shared:
    """What all the runs of one command have in common."""

    instance: dg.DagsterInstance | None = None
    job: dg.JobDefinition | None = None
    sink_failure: str | None = None
    burst: tuple[str, Burst] | None = None
    """The run that is under way for several versions, with its id."""


class DagsterRunner(Runner):
    """The runner, with each version's steps executed as the assets of a Dagster run."""

    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        self._shared = _Shared()

    def _instance(self) -> dg.DagsterInstance:
        if self._shared.instance is None:
            self._shared.instance = open_alone(self.project)
        return self._shared.instance

    def _job(self) -> dg.JobDefinition:
        """This dataset's assets alone, so that a command's start does not grow with the project."""
        if self._shared.job is None:
            in_force = rules.in_force(self.project, self.name).dataset
            assets = dataset_assets(self.table.dataset, in_force, lambda: self.project, table=self.table)
            self._shared.job = dg.Definitions(assets=[assets]).resolve_implicit_global_asset_job_def()
        return self._shared.job

    def __exit__(self, *_: object) -> None:
        if self._shared.instance:
            self._shared.instance.dispose()

    def copy(self, listed: Listed) -> Content:
        """Copies a delivery to bronze, and meanwhile gets Dagster and pandera ready."""
        if self._shared.burst:
            return super().copy(listed)
        with ThreadPoolExecutor(1) as helper:
            for prepare in (self._instance, contract.load_pandera):
                helper.submit(prepare)
            return super().copy(listed)

    def together(self, work: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """A run takes longer than a small file, so each takes as many as it can in a few seconds."""
        if len(work) < 2 or is_monitored(self._instance()):
            yield from super().together(work)
            return
        waiting = deque(work)
        while waiting:
            results: list[Result] = []
            try:
                self._in_process(self._burst_job(waiting, results), self._run_id(), [])
            finally:
                yield from results

    def _burst_job(self, waiting: deque[Callable[[], Result]], results: list[Result]) -> dg.JobDefinition:
        @dg.op(name=INGEST_STEP)
        def take(context: dg.OpExecutionContext) -> None:
            here = self.running(id=context.run_id)
            with plain_errors(context.log), self.record.lock(), bursting(context, here) as burst:
                self._shared.burst = context.run_id, burst
                try:
                    while waiting and not (results and burst.is_due):
                        results.append(waiting.popleft()())
                finally:
                    self._shared.burst = None
                    context.instance.add_run_tags(context.run_id, run_tags(self.name, [it.source for it in results]))

        return dg.GraphDefinition(INGEST_JOB, node_defs=[take]).to_job()

    def _run_id(self) -> str:
        return self._shared.burst[0] if self._shared.burst else super()._run_id()

    def _execute(self, version: Version) -> None:
        instance, run = self._instance(), self.project.run
        if self._shared.burst:
            self._shared.burst[1].taken.add(version.arrival)
            self.promote(version)
            return None
        if is_monitored(instance):  # it would fail a run that has no worker, so Dagster is told afterwards
            super()._execute(version)
            return Projection(self.project, Events(instance, self.name, report_id=run.id), self.table).sync()
        partition = partition_key(self.table.dataset.record, version)
        instance.add_dynamic_partitions(str(partitions(self.table.dataset.record).name), [partition])
        return self._in_process(self._job(), run.id, [version.source], partition)

    def _in_process(self, job: dg.JobDefinition, run_id: str, files: list[str], partition: str | None = None) -> None:
        engine, self._shared.sink_failure = self.project.run.engine, None
        tags = run_tags(self.name, files) | ({ENGINE_TAG: engine} if engine else {}) | COMMAND
        try:
            job.execute_in_process(QUIET, self._instance(), partition, run_id=run_id, tags=tags)
        except SinksDown as down:
            self._shared.sink_failure = down.description
        except Stop as stop:  # a hold is the command's result, and no error
            if stop.error:
                raise stop.error from None

    def finish(self) -> str | None:
        """Does what a command may have left undone, and tells Dagster what has happened outside its runs."""
        failure, project = super().finish(), self.project
        Projection(project, Events(self._instance(), self.name), self.table, _SECONDS_TO_TELL).sync()
        for name in project.declared.consulting(self.name):
            if not project.database.is_locked(name):
                Projection(project, Events(self._instance(), name), seconds=_SECONDS_TO_TELL).sync()
        return failure

    def catch_up(self) -> str | None:
        """Sends the sinks what they have missed, unless one has just failed. Returns why any is still behind."""
        return self._shared.sink_failure or super().catch_up()


def open_alone(project: Project) -> dg.DagsterInstance:
    """Opens the project's instance under a lock, because Dagster creates its tables on first use."""
    with project.database.lock("(dagster)"):
        return open_instance(project.declared)


def open_instance(declared: Declarations) -> dg.DagsterInstance:
    """Opens the project's Dagster instance."""
    home = str(dagster_home(declared))
    if re.search(r"%[0-9A-Fa-f]{2}|\?", home):
        raise UsageError(
            f"Dagster reads {home} as a URL, in which ? and %20 are not text. Rename it, or set DAGSTER_HOME."
        )
    before = os.environ.get("DAGSTER_HOME")
    os.environ["DAGSTER_HOME"] = home
    try:
        instance = dg.DagsterInstance.from_ref(InstanceRef.from_dir(home, overrides=_UNCAPTURED))
        # Its stores open, and read that variable, on first use.
        instance.get_runs_count(), instance.has_dynamic_partition("", ""), instance.schedule_storage
    finally:
        if not before:
            del os.environ["DAGSTER_HOME"]
    return instance
