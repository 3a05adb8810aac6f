"""Runs started from the command line. They execute in this process and are stored where the UI finds them."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import dagster as dg
from dagster._core.errors import DagsterAssetCheckFailedError

from dq_platform.authoring.scaffold import dagster_home
from dq_platform.connectors.folders import Listed
from dq_platform.ingest import contract
from dq_platform.ingest.runner import Runner
from dq_platform.insights import building
from dq_platform.insights.building import BuildOutcome
from dq_platform.insights.dbt_project import DbtProject
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.records import Version
from dq_platform.orchestration import afterwards, events, insights
from dq_platform.orchestration.project_definitions import job_for
from dq_platform.orchestration.resources import ENGINE_TAG, resources
from dq_platform.orchestration.sinks import SinksDown, sinks_job
from dq_platform.project import Project
from dq_platform.record.versions import Content
from dq_platform.sinks import shipping


@dataclass
class _Shared:
    """What all the runs of one command have in common."""

    opened: tuple[dg.DagsterInstance, dg.JobDefinition] | None = None
    sink_failure: str | None = None


class DagsterRunner(Runner):
    """The runner, with each version's steps executed as the assets of a Dagster run."""

    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        self._shared = _Shared()

    def _open(self) -> tuple[dg.DagsterInstance, dg.JobDefinition]:
        if self._shared.opened is None:
            # Dagster creates its tables on first use, and two processes must not both try.
            with self.project.database.lock("(dagster)"):
                self._shared.opened = open_instance(self.project.declared), job_for(self)
        return self._shared.opened

    def __exit__(self, *_: object) -> None:
        if self._shared.opened:
            self._shared.opened[0].dispose()

    def copy(self, listed: Listed) -> Content:
        """Copies a delivery to bronze, and meanwhile gets Dagster and pandera ready."""
        with ThreadPoolExecutor(1) as helper:
            helper.submit(self._open)
            helper.submit(contract.load_pandera)
            return super().copy(listed)

    def _execute(self, version: Version) -> None:
        (instance, job), run = self._open(), self.project.run
        events.add_partition(instance, self.table.dataset, version.id)
        tags = {"dq/source": version.source} | ({ENGINE_TAG: run.engine} if run.engine else {})
        with suppress(dg.Failure, DagsterAssetCheckFailedError), self._noting_sinks():  # a hold fails the run
            job.execute_in_process(events.QUIET, instance, version.id, run_id=run.id, tags=tags)

    @contextmanager
    def _noting_sinks(self) -> Iterator[None]:
        try:
            yield
            self._shared.sink_failure = None
        except SinksDown as down:
            self._shared.sink_failure = down.description

    def finish(self) -> str | None:
        """Does what a command may have left undone, and tells Dagster what has happened outside its runs."""
        failure = super().finish()
        for name in (self.name, *self.project.declared.consulting(self.name)):
            afterwards.report(self.project, name, lambda: self._open()[0])
        return failure

    def catch_up(self) -> str | None:
        """Sends the sinks what they have missed, unless one has just failed. Returns why any is still behind."""
        dataset = self.table.dataset
        if self._shared.sink_failure is None and shipping.is_behind(dataset, self.record):
            with self._noting_sinks():
                job = sinks_job(dataset, lambda: self)
                job.execute_in_process(events.QUIET, self._open()[0], resources=resources(self.project.declared))
        return self._shared.sink_failure


def run_insights(project: Project, again: bool) -> tuple[BuildOutcome, str | None]:
    """Builds and publishes the insights. Returns how the build went, and why sending failed, if it did."""
    declared, outcomes, fault = project.declared, list[BuildOutcome](), None
    idle = None if again else building.not_needed(project, DbtProject.of(declared))
    if idle and not (declared.settings.insights and declared.settings.insights.publish):
        return idle, None
    own = insights.insight_definitions(declared, lambda: project, outcomes.append)
    definitions = dg.Definitions.merge(own, dg.Definitions(resources=resources(declared)))
    with project.database.lock("(dagster)"):
        instance = open_instance(declared)
    with instance:
        try:
            job = definitions.resolve_job_def(insights.PUBLISH_JOB if idle else insights.BUILD_JOB)
            job.execute_in_process(events.QUIET, instance)
        except (dg.Failure, DagsterAssetCheckFailedError) as error:
            fault = None if outcomes and outcomes[0].name == building.FAILED else str(error)
    return idle or outcomes[0], fault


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
        instance = dg.DagsterInstance.from_config(home)
        # Its stores open, and read that variable, on first use.
        instance.get_runs_count(), instance.has_dynamic_partition("", ""), instance.schedule_storage
    finally:
        if not before:
            del os.environ["DAGSTER_HOME"]
    return instance
