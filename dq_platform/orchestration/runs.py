"""Runs started from the command line. They execute in this process and are stored where the UI finds them."""

import os
import re
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Self

import dagster as dg
from dagster._core.errors import DagsterAssetCheckFailedError

from dq_platform.authoring.scaffold import dagster_home
from dq_platform.insights import building
from dq_platform.insights.building import Outcome
from dq_platform.insights.dbt_project import DbtProject
from dq_platform.lake.location import Location
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.records import FILE, Version
from dq_platform.orchestration import events, insights
from dq_platform.orchestration.project_definitions import job_for
from dq_platform.orchestration.resources import ENGINE_TAG, resources
from dq_platform.orchestration.sinks import SinksDown, sinks_job
from dq_platform.pipeline import checking, landing, shipping
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.results import Result, result_of
from dq_platform.pipeline.stewardship import vindication

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Runner:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._opened: tuple[dg.DagsterInstance, dg.JobDefinition] | None = None
        self._sink_failure: str | None = None

    def _open(self) -> tuple[dg.DagsterInstance, dg.JobDefinition]:
        if self._opened is None:
            # Dagster creates its tables on first use, and two processes must not both try.
            with self._context.database.lock("(dagster)"):
                self._opened = open_instance(self._context.project), job_for(self._context)
        return self._opened

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._opened:
            self._opened[0].dispose()

    def ingest(self, file: Location, kind: str = FILE) -> Result:
        # The version is the run's partition, so the bytes are hashed, and with that copied, before it starts.
        context = replace(self._context, run_id=str(uuid.uuid4()))
        with ThreadPoolExecutor(1) as helper:
            opening = helper.submit(self._open)
            helper.submit(checking.load_pandera)
            copy = landing.copy_to_bronze(context, file)
        with context.lock():
            landed = landing.register(context, copy, kind)
            opening.result()
            if landed.is_repeat:
                if kind == FILE and vindication.is_waived(context, landed.version):
                    self.run(landed.version, context.run_id)
                return result_of(context, landed.version, repeat_of=file.name)
            return self.run(landed.version, context.run_id)

    def run(self, version: Version, run_id: str | None = None) -> Result:
        context, (instance, job) = self._context, self._open()
        events.add_partition(instance, context.dataset, version.id)
        tags = {"dq/source": version.source} | ({ENGINE_TAG: context.engine} if context.engine else {})
        with context.lock():
            with suppress(dg.Failure, DagsterAssetCheckFailedError), self._noting_sinks():  # a hold fails the run
                job.execute_in_process(_QUIET, instance, version.id, run_id=run_id, tags=tags)
            return result_of(context, version)

    @contextmanager
    def _noting_sinks(self) -> Iterator[None]:
        try:
            yield
            self._sink_failure = None
        except SinksDown as down:
            self._sink_failure = down.description

    def catch_up(self) -> str | None:
        """Sends sinks what they have missed, unless one has just failed. Returns why any is still behind."""
        context = self._context
        if self._sink_failure is None and shipping.behind(context):
            job = sinks_job(context.dataset, lambda: context)
            with self._noting_sinks():
                job.execute_in_process(_QUIET, self._open()[0], resources=resources(context.project))
        return self._sink_failure


def run_insights(site: Site, again: bool) -> tuple[Outcome, str | None]:
    """How the build went, and why sending failed, if it did."""
    project, outcomes, fault = site.project, list[Outcome](), None
    idle = None if again else building.not_needed(site, DbtProject.of(project))
    if idle and not (project.settings.insights and project.settings.insights.publish):
        return idle, None
    own = insights.insight_definitions(project, lambda: site, outcomes.append)
    definitions = dg.Definitions.merge(own, dg.Definitions(resources=resources(project)))
    with site.database.lock("(dagster)"):
        instance = open_instance(project)
    with instance:
        try:
            job = definitions.resolve_job_def(insights.PUBLISH_JOB if idle else insights.BUILD_JOB)
            job.execute_in_process(_QUIET, instance)
        except (dg.Failure, DagsterAssetCheckFailedError) as error:
            fault = None if outcomes and outcomes[0].name == building.FAILED else str(error)
    return idle or outcomes[0], fault


def open_instance(project: Declarations) -> dg.DagsterInstance:
    home = str(dagster_home(project))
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
