"""The job that works off a burst of deliveries in one run.

Each version must be judged against the silver that the one before it left, which steps over a range of partitions
cannot do. So this op takes the runner's steps for one version after another, and reports the assets' own events.
"""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from dq_platform.ingest import attempts, extracting, watching
from dq_platform.ingest.runner import Runner
from dq_platform.ingest.sources import SourceFolder, undecided
from dq_platform.lake.location import Location
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import EXTRACT, LISTED, STAGED, Version
from dq_platform.orchestration import events
from dq_platform.orchestration.events import BRONZE, SILVER, key
from dq_platform.orchestration.resources import DATASET_TAG, RESOURCE_KEYS, in_run
from dq_platform.orchestration.sinks import ship

FILES_A_RUN = 100


def run_config(dataset: Dataset, files: list[Location], extract: bool = False) -> dict[str, Any]:
    """The config of a run that lands the deliveries which these files belong to, or an extract."""
    config = {"files": [file.uri for file in files], "extract": extract}
    return {"ops": {f"work_off_{dataset.name}": {"config": config}}}


def land_files(runner: Runner, files: list[Location]) -> None:
    """Lands these files' deliveries, except those that have gone, been taken or been opened again meanwhile."""
    source = SourceFolder.of(runner.project, runner.name)
    for listed in source.finished_and_new(source.around(files)) if files else ():
        if attempts.may_try(runner, listed):
            runner.land(listed, LISTED)


def _events(runner: Runner, version: Version) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    table = runner.table

    def materialized(layer: str, metadata: events.Metadata) -> dg.AssetMaterialization:
        return dg.AssetMaterialization(key(layer, runner.name), metadata=metadata, partition=version.id)

    yield materialized(BRONZE, events.bronze_metadata(table.lake, version))
    for step in runner.steps(version):
        if step.decision is None:
            yield from (materialized(*each) for each in events.staged_metadata(table.dataset, step.judgement))
        elif step.name == "reviewed":
            for result in events.check_results(table, version, step.decision):
                yield dg.AssetCheckEvaluation(key(STAGED, runner.name), partition=version.id, **result)
        else:
            yield materialized(SILVER, events.silver_metadata(table, version))


def backlog_job(dataset: Dataset, open_runner: Callable[[], Runner]) -> dg.JobDefinition:
    """The job that takes all that waits for one dataset through the gate."""
    config = {
        "files": dg.Field([str], default_value=[], description="Files in the source to land first."),
        "extract": dg.Field(bool, default_value=False, description="Ask the source for its rows first."),
    }

    @dg.op(name=f"work_off_{dataset.name}", config_schema=config, required_resource_keys=RESOURCE_KEYS, out={})
    def work_off(context: dg.OpExecutionContext) -> Iterator[Any]:
        runner = in_run(open_runner(), context)
        project, name = runner.project, dataset.name
        project.declared.require_variables(dataset)
        with runner.record.lock():
            runner.recover()
            if dataset.is_watched:
                watching.discover(project, name)
            land_files(runner, [Location(file) for file in context.op_config["files"]])
            if context.op_config["extract"]:
                with extracting.extract(project, runner.table) as file:
                    if file:
                        runner.land(SourceFolder.of(project, name).named(file), EXTRACT)
            for version in undecided(project, name):
                events.add_partition(context.instance, dataset, version.id)
                if attempts.may_try(runner, version):
                    yield from _events(runner, version)
            runner.follow_up()
            yield from ship(runner, dataset.sinks)

    @dg.job(
        name=f"backlog_{dataset.name}",
        description=f"Takes what is waiting for {dataset.name} through the gate, in the order that it came.",
        executor_def=dg.in_process_executor,
        run_tags={DATASET_TAG: dataset.name},
    )
    def backlog() -> None:
        work_off()

    return backlog
