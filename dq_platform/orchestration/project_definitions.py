"""A project as Dagster definitions."""

from collections.abc import Callable
from functools import cache, partial

import dagster as dg

from dq_platform.ingest.runner import Runner
from dq_platform.model.dataset import Dataset
from dq_platform.model.declarations import Declarations
from dq_platform.model.sources import SourceSettings
from dq_platform.orchestration.assets import dataset_assets, ingest_job
from dq_platform.orchestration.backlog import backlog_job
from dq_platform.orchestration.insights import insights_or_why_not
from dq_platform.orchestration.maintenance import tidy_definitions
from dq_platform.orchestration.resources import resources
from dq_platform.orchestration.retroactive import hindsight_asset, hindsight_job
from dq_platform.orchestration.sensors import extract_schedule, project_sensors
from dq_platform.orchestration.sinks import sinks_job
from dq_platform.project import Project, open_database


def build_definitions(declared: Declarations) -> dg.Definitions:
    """A project's assets, checks, jobs and sensors. It opens nothing until a run or a sensor needs it."""
    database = cache(partial(open_database, declared, create=True))

    def open_project() -> Project:
        return Project(declared, database())

    def opener(dataset: Dataset) -> Callable[[], Runner]:
        return lambda: Runner(open_project(), dataset.name)

    openers = {name: opener(dataset) for name, dataset in declared.datasets.items()}
    jobs = {
        name: [
            ingest_job(dataset),
            backlog_job(dataset, openers[name]),
            hindsight_job(dataset, openers[name]),
            *([sinks_job(dataset, openers[name])] if dataset.sinks else []),
        ]
        for name, dataset in declared.datasets.items()
    }
    datasets = dg.Definitions(
        assets=[
            asset
            for name, dataset in declared.datasets.items()
            for asset in (*dataset_assets(dataset, openers[name]), hindsight_asset(dataset, openers[name]))
        ],
        jobs=[job for own in jobs.values() for job in own],
        schedules=[
            extract_schedule(dataset, dataset.source.schedule, openers[name])
            for name, dataset in declared.datasets.items()
            if isinstance(dataset.source, SourceSettings) and dataset.source.schedule
        ],
        sensors=project_sensors(declared, open_project, jobs),
        resources=resources(declared),
    )

    return dg.Definitions.merge(
        datasets, insights_or_why_not(declared, open_project), tidy_definitions(declared.settings.tidy, open_project)
    )


def job_for(runner: Runner) -> dg.JobDefinition:
    """One dataset's job alone, so that a command's start does not grow with the project."""
    job, assets = ingest_job(runner.table.dataset), dataset_assets(runner.table.dataset, lambda: runner)
    return dg.Definitions(assets=assets, jobs=[job], resources=resources(runner.project.declared)).resolve_job_def(
        job.name
    )
