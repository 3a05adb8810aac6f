"""The job that works off a burst of files in one run.

Each version must be judged against the silver that the one before it left, which steps over a range of partitions
cannot do. So this op calls the assets' own steps for one version after another, and reports the same events.
"""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from dq_platform.lake.listing import entry_for
from dq_platform.lake.location import Location
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import EXTRACT, LISTED, STAGED, Version
from dq_platform.orchestration import events
from dq_platform.orchestration.events import BRONZE, SILVER, key
from dq_platform.orchestration.resources import DATASET_TAG, RESOURCE_KEYS, in_run
from dq_platform.orchestration.sinks import ship
from dq_platform.pipeline import landing, promotion, staging
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.intake import attempts, extracting, sources, watching
from dq_platform.pipeline.recovery import open_silver

FILES_A_RUN = 100


def run_config(dataset: Dataset, files: list[Location], extract: bool = False) -> dict[str, Any]:
    config = {"files": [file.uri for file in files], "extract": extract}
    return {"ops": {f"work_off_{dataset.name}": {"config": config}}}


def land_files(context: Context, files: list[Location]) -> None:
    """Leaves those that have gone, been taken or been opened again since the run was asked for."""
    present = (entry_for(file, context.s3) for file in filter(sources.belonging(context), files))
    for entry in sources.finished_and_new(context, filter(None, present)):
        if attempts.may_try(context, entry):
            landing.land(context, entry.file, LISTED)


def _through_the_gate(
    context: Context, version: Version
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    name = version.dataset
    yield dg.AssetMaterialization(
        key(BRONZE, name), metadata=events.bronze_metadata(context, version), partition=version.id
    )
    for layer, metadata in events.staged_metadata(context.dataset, staging.stage(context, version)):
        yield dg.AssetMaterialization(key(layer, name), metadata=metadata, partition=version.id)
    decision = promotion.review(context, version)
    for result in events.check_results(context, version, decision):
        yield dg.AssetCheckEvaluation(key(STAGED, name), partition=version.id, **result)
    if decision.promoted and promotion.promote(context, version).promoted:
        yield dg.AssetMaterialization(
            key(SILVER, name), metadata=events.silver_metadata(context, version), partition=version.id
        )


def backlog_job(dataset: Dataset, open_context: Callable[[], Context]) -> dg.JobDefinition:
    config = {
        "files": dg.Field([str], default_value=[], description="Files in the source to land first."),
        "extract": dg.Field(bool, default_value=False, description="Ask the source for its rows first."),
    }

    @dg.op(name=f"work_off_{dataset.name}", config_schema=config, required_resource_keys=RESOURCE_KEYS, out={})
    def work_off(context: dg.OpExecutionContext) -> Iterator[Any]:
        here = in_run(open_context(), context)
        here.project.require_variables(dataset)
        with here.lock():
            open_silver(here)
            if dataset.is_watched:
                watching.discover(here)
            land_files(here, [Location(file) for file in context.op_config["files"]])
            if context.op_config["extract"]:
                with extracting.extract(here) as file:
                    if file:
                        landing.land(here, file, EXTRACT)
            for version in sources.undecided(here):
                events.add_partition(context.instance, dataset, version.id)
                if attempts.may_try(here, version):
                    yield from _through_the_gate(here, version)
            yield from ship(here, dataset.sinks)

    @dg.job(
        name=f"backlog_{dataset.name}",
        description=f"Takes what is waiting for {dataset.name} through the gate, in the order that it came.",
        executor_def=dg.in_process_executor,
        run_tags={DATASET_TAG: dataset.name},
    )
    def backlog() -> None:
        work_off()

    return backlog
