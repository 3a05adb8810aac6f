"""A project as Dagster definitions."""

from collections.abc import Iterable

import dagster as dg

from dq_platform.authoring.project import Project
from dq_platform.orchestration.assets import dataset_assets, ingest_job
from dq_platform.orchestration.resources import resources


def build_definitions(project: Project, names: Iterable[str] | None = None) -> dg.Definitions:
    datasets = [project.dataset(name) for name in names or project.datasets]
    return dg.Definitions(
        assets=[asset for dataset in datasets for asset in dataset_assets(project, dataset)],
        jobs=[ingest_job(dataset) for dataset in datasets],
        resources=resources(project),
    )
