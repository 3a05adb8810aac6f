"""Commands that judge files."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dq_platform.cli import output
from dq_platform.cli.options import (
    FINE,
    NOT_GOOD,
    AsJson,
    DatasetName,
    EngineChoice,
    ProjectFolder,
    location,
    open_dataset,
    open_to_run,
)
from dq_platform.model.errors import DqError, UsageError

if TYPE_CHECKING:
    from dq_platform.lake.location import Location
    from dq_platform.orchestration.runs import Runner
    from dq_platform.pipeline.context import Context
    from dq_platform.pipeline.results import Result

Files = Annotated[list[str], typer.Argument(metavar="FILE...", show_default=False)]


def located(names: Iterable[str]) -> list["Location"]:
    """All are looked for before any is read, so that a typo in the last does not leave the job half done."""
    files = {name: location(name) for name in names}
    for name, file in files.items():
        if name != name.encode(errors="replace").decode():
            raise UsageError(f"The name {name!a} is not UTF-8 text. Rename the file.")
        if file.is_local and Path(name).is_dir():
            raise UsageError(f"{name} is a folder. Name its files, or make it the dataset's source and use `dq run`.")
        if file.size() is None or (file.is_local and not Path(name).is_file()):
            raise UsageError(f"There is no file {name}.")
        if file.is_local and not os.access(name, os.R_OK):
            raise UsageError(f"You have no permission to read {name}.")
    return [files[name] for name in names]


def report(work: Iterable[tuple[str, Callable[[], "Result"]]], as_json: bool, with_verdicts: bool = False) -> int:
    gc.freeze()  # what was imported stays for good, and need not be walked by each collection
    code = FINE
    for title, step in work:
        with output.progress_bar(title):
            result = step()
        output.show_result(result, as_json, with_verdicts)
        code = code if result.decision.promoted else NOT_GOOD
    return code


@contextmanager
def running(context: "Context") -> Iterator["Runner"]:
    """A sink that is down is a warning, since what was promoted stays so."""
    from dq_platform.orchestration.runs import Runner

    with Runner(context) as runner:
        yield runner
        if failure := runner.catch_up():
            for line in (*failure.splitlines(), f"`dq sink {context.dataset.name}` tries again, as does the sweeper."):
                output.say(line, to=output.errors)
    tell_owners(context)


def tell_owners(context: "Context") -> None:
    from dq_platform.alerting import dispatch

    for fault in dispatch.keep_watch(context.site, context.dataset.name):
        output.say(fault, to=output.errors)


def ingest(
    dataset: DatasetName, files: Files, engine: EngineChoice = None, json: AsJson = False, project: ProjectFolder = None
) -> int:
    """Take files through the gate, in the order given, as Dagster runs."""
    context, found = open_to_run(project, dataset, engine=engine and engine.value), located(files)
    with running(context) as runner:
        code = report(((file.name, partial(runner.ingest, file)) for file in found), json)
    if code != FINE and found[1:] and not json:
        output.say(f"After a change to the YAML, `dq backfill {dataset}` tries every held version again.")
    return code


def run(
    dataset: DatasetName,
    engine: EngineChoice = None,
    again: Annotated[bool, typer.Option("--again", help="Extract from the beginning, whatever the cursor.")] = False,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Ingest what is new in the dataset's source, and try again what is held there or was left unfinished."""
    context = open_to_run(project, dataset, engine=engine and engine.value)
    from dq_platform.model.records import EXTRACT, LISTED
    from dq_platform.pipeline import recovery
    from dq_platform.pipeline.intake import extracting, sources, watching
    from dq_platform.pipeline.judging import freshness

    declared, source = context.dataset, sources.source_of(context)
    instead = f"Create it, or set `source.path`. `dq backfill {dataset}` tries held versions again."
    if declared.takes_files and source.is_local and not Path(source.uri).exists():
        raise UsageError(f"The source folder {source} does not exist. {instead}")
    versions, files = watching.on_request(context) if declared.is_watched else sources.on_request(context)
    extracts = not (declared.takes_files or declared.is_watched)
    with running(context) as runner, extracting.extract(context, again) if extracts else nullcontext() as extract:
        work = [(version.source, partial(runner.run, version)) for version in versions]
        work += [(file.name, partial(runner.ingest, file, LISTED)) for file in files]
        work += [(extract.name, partial(runner.ingest, extract, EXTRACT))] if extract else []
        if not work:
            with context.lock():
                recovery.open_silver(context)
            freshness.record_changes(context)
            where = "the source" if extracts else source
            output.say(f"There is nothing new in {where}.", to=output.errors if json else output.console)
        return report(work, json)


def backfill(
    dataset: DatasetName,
    versions: Annotated[list[str] | None, typer.Argument(metavar="[VERSION...]", help="Default: all.")] = None,
    earlier: Annotated[
        str | None,
        typer.Option("--from", metavar="SCHEMA_V", help="Ingest from bronze what this earlier table serves."),
    ] = None,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Run versions again, oldest first. Promoted ones do not change, and held ones meet the gate again."""
    if earlier and versions:
        raise UsageError("--from takes all that the earlier table serves, so name no versions.")
    context = open_to_run(project, dataset)
    from dq_platform.model.records import PLACEHOLDER
    from dq_platform.pipeline.standing.schema_history import served_under

    ledger = context.ledger
    with running(context) as runner:
        if earlier:
            old = served_under(context, earlier)
            return report([(v.source, partial(runner.ingest, context.lake.root / v.bronze, v.kind)) for v in old], json)
        chosen = map(ledger.find_version, versions or [each.id for each in ledger.standings() if not each.settled])
        ordered = sorted((each for each in chosen if each.kind != PLACEHOLDER), key=lambda version: version.arrival)
        return report([(version.source, partial(runner.run, version)) for version in ordered], json)


def sink(
    dataset: DatasetName,
    again: Annotated[bool, typer.Option("--again", help="Send every promoted version, as to a new sink.")] = False,
    project: ProjectFolder = None,
) -> int:
    """Send the dataset's sinks what they have missed."""
    context = open_to_run(project, dataset)
    from dq_platform.orchestration.runs import Runner
    from dq_platform.pipeline import shipping

    if not context.dataset.sinks:
        raise UsageError(f"{dataset} declares no sinks.")
    for each in context.dataset.sinks if again else []:
        shipping.start_again(context, each)
    with Runner(context) as runner:
        if failure := runner.catch_up():
            raise DqError(failure)
    output.say(f"The sinks of {dataset} have all that was promoted.")
    return FINE


def check(
    dataset: DatasetName, files: Files, engine: EngineChoice = None, json: AsJson = False, project: ProjectFolder = None
) -> int:
    """Judge files and print the result, storing nothing."""
    context = open_dataset(project, dataset, create=False, engine=engine and engine.value)
    context.project.require_variables(*context.dataset.assertions)
    from dq_platform.pipeline import dry_run

    return report(
        ((file.name, partial(dry_run.check, context, file)) for file in located(files)), json, with_verdicts=True
    )
