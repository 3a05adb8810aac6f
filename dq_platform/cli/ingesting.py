"""Commands that judge deliveries."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dq_platform.cli import output, whole_project
from dq_platform.cli.options import (
    FINE,
    NOT_GOOD,
    AsJson,
    DatasetName,
    EngineChoice,
    ProjectFolder,
    declarations_in,
    location,
    open_to_run,
)
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.fields import counted

if TYPE_CHECKING:
    from dq_platform.connectors.folders import Listed
    from dq_platform.ingest.results import Result
    from dq_platform.ingest.runner import Runner
    from dq_platform.project import Project

_DELIVERIES = typer.Argument(metavar="FILE...", help="Each is a file, a zip, or a folder of parts.", show_default=False)
Deliveries = Annotated[list[str], _DELIVERIES]
Again = Annotated[bool, typer.Option("--again", help="Extract from the beginning, whatever the cursor.")]


def located(project: "Project", dataset: str, names: Iterable[str]) -> list["Listed"]:
    """Finds the named files and folders. All are looked for first, so that a typo does not leave the job half done."""
    from dq_platform.ingest.sources import SourceFolder

    found = []
    for name in names:
        if name != name.encode(errors="replace").decode():
            raise UsageError(f"The name {name!a} is not UTF-8 text. Rename the file.")
        if (place := location(name)).is_local and not (Path(name).is_file() or Path(name).is_dir()):
            raise UsageError(f"There is no file {name}.")
        if place.is_local and not os.access(name, os.R_OK):
            raise UsageError(f"You have no permission to read {name}.")
        found.append(SourceFolder.of(project, dataset).named(place))
    return found


Work = Iterable[tuple[str, Callable[[], "Result"]]]


def _with_progress(title: str, step: Callable[[], "Result"]) -> "Result":
    with output.progress_bar(title):
        return step()


def results_of(
    work: Work, as_json: bool, with_verdicts: bool = False, runner: "Runner | None" = None
) -> Iterator["Result"]:
    """Does each piece of work, and prints its result before giving it. With their `runner`, they may share runs."""
    steps = (partial(_with_progress, *each) for each in work)
    for result in runner.together(list(steps)) if runner else (step() for step in steps):
        output.show_result(result, as_json, with_verdicts)
        yield result


def report(work: Work, as_json: bool, runner: "Runner | None" = None) -> int:
    """Does each piece of work and prints its result. Returns the exit code."""
    results = results_of(work, as_json, runner=runner)
    return max((FINE if each.decision.promoted else NOT_GOOD for each in results), default=FINE)


@contextmanager
def importing() -> Iterator[None]:
    """What is imported stays for good, so the garbage collector need not walk it, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def running(project: "Project", dataset: str) -> Iterator["Runner"]:
    """Gives a command its runner, and afterwards does what must follow. A sink that is down is only a warning."""
    with importing():
        from dq_platform.orchestration import runs

    with runs.DagsterRunner(project, dataset) as runner:
        yield runner
        if failure := runner.finish():
            for line in (*failure.splitlines(), f"`dq sink {dataset}` tries again, as does the sweeper."):
                output.say(line, to=output.errors)
    if project.settings.tells_anyone:
        from dq_platform.alerting import dispatch

        for fault in dispatch.keep_watch(project, [dataset, *project.declared.consulting(dataset)]):
            output.say(fault, to=output.errors)


def ingest(
    dataset: DatasetName,
    files: Deliveries,
    engine: EngineChoice = None,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Take files through the gate, in the order given, as Dagster runs."""
    opened = open_to_run(project, dataset, engine=engine and engine.value)
    found = located(opened, dataset, files)
    with running(opened, dataset) as runner:
        code = report(((each.place.name, partial(runner.ingest, each)) for each in found), json, runner)
    if code != FINE and found[1:] and not json:
        output.say(f"After a change to the YAML, `dq backfill {dataset}` tries every held version again.")
    return code


def run(
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Default: all, parents first.")] = None,
    engine: EngineChoice = None,
    again: Again = False,
    compare: Annotated[bool, typer.Option("--compare", help="Look now for changes that a cursor has missed.")] = False,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Ingest what is new in the dataset's source, and try again what is held there, unjudged or unfinished."""
    if dataset is not None:
        return _run(open_to_run(project, dataset, engine=engine and engine.value), dataset, again, compare, json)
    from dq_platform.project import Project

    opened = Project.open(declared := declarations_in(project, warn=True), engine=engine and engine.value)

    def run_one(name: str) -> int:
        declared.require_variables(declared.dataset(name))
        # A dataset that is fed by `dq ingest` or from Python has no use for its default folder.
        return _run(opened, name, again, compare, json, needs_folder=bool(declared.dataset(name).files.path))

    return whole_project.run_each(declared, run_one, json)


def _run(opened: "Project", dataset: str, again: bool, compare: bool, json: bool, needs_folder: bool = True) -> int:
    from dq_platform.ingest import comparing, extracting, freshness, rechecks, watching
    from dq_platform.ingest.sources import SourceFolder
    from dq_platform.model.records import EXTRACT, LISTED

    declared, source, told = opened.dataset(dataset), SourceFolder.of(opened, dataset), output.told(json)
    instead = f"Create it, or set `source.path`. `dq backfill {dataset}` tries held versions again."
    with running(opened, dataset) as runner, runner.table.looking():
        runner.recover()
        rechecks.recheck(opened, dataset)
        if needs_folder and declared.takes_files and source.root.is_local and not Path(source.root.uri).exists():
            runner.finish()
            raise UsageError(f"The source folder {source.root} does not exist. {instead}")
        versions, new, incomplete = (
            (watching.on_request(opened, runner.table, compare), [], []) if declared.is_watched else source.on_request()
        )
        extracts = not (declared.takes_files or declared.is_watched)
        for each in incomplete:
            output.say(f"{each.place} is not complete. It waits for {each.waits_for}.", to=told)
        with extracting.extract(opened, runner.table, again) if extracts else nullcontext() as extract:
            work = [(version.source, partial(runner.run, version)) for version in versions]
            work += [(each.place.name, partial(runner.ingest, each, LISTED)) for each in new]
            work += [(extract.name, partial(runner.ingest, source.named(extract), EXTRACT, again))] if extract else []
            code = report(work, json, runner)
        with comparing.findings(opened, runner.table, compare) as found:
            more = [(file.name, partial(runner.ingest, source.named(file), kind)) for file, kind in found]
            code = max(code, report(more, json))
        for replay in runner.orphans_to_retry():
            work.append((replay.source, partial(runner.run, replay)))
            code = max(code, report(work[-1:], json))
        if not (work or more):
            freshness.record_changes(opened, dataset)
            output.say(f"There is nothing new in {source.root if declared.takes_files else 'the source'}.", to=told)
        return code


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
    """Put held versions through the gate again, oldest first. Only `dq reprocess` reads served ones again."""
    if earlier and versions:
        raise UsageError("--from takes all that the earlier table serves, so name no versions.")
    opened = open_to_run(project, dataset)
    from dq_platform.ingest.carrying import carry_over
    from dq_platform.ingest.results import result_of
    from dq_platform.model.records import PLACEHOLDER
    from dq_platform.status.facts import timeline_of

    with running(opened, dataset) as runner:
        if earlier:
            if not (work := list(carry_over(runner, earlier))):
                output.say(f"Nothing of {earlier} is left to take.", to=output.told(json))
            return report(work, json)
        every = (each.id for each in timeline_of(opened, dataset).latest.values() if not each.settled)
        chosen = map(runner.record.versions.find, versions or every)
        ordered = sorted((each for each in chosen if each.kind != PLACEHOLDER), key=lambda version: version.arrival)
        latest = timeline_of(opened, dataset).latest
        served = {id for id, each in latest.items() if each.promoted and not each.override}
        again = (
            (it.source, partial(result_of, runner.table, it, it.source) if it.id in served else partial(runner.run, it))
            for it in ordered
            if json or it.id not in served
        )
        code = report(again, json)
        if count := sum(latest[each.id].promoted for each in ordered):
            how = f"`dq reprocess {dataset} --reason REASON` does that"
            output.say(f"What is served ({counted(count, 'version')}) was not read again. {how}.", to=output.told(json))
        return code


def sink(
    dataset: DatasetName,
    again: Annotated[bool, typer.Option("--again", help="Send every promoted version, as to a new sink.")] = False,
    project: ProjectFolder = None,
) -> int:
    """Send the dataset's sinks what they have missed."""
    if dataset.startswith("insight."):
        from dq_platform.cli.insights import fill_sinks

        return fill_sinks(project, dataset.removeprefix("insight."), again)
    opened = open_to_run(project, dataset)
    from dq_platform.orchestration import runs
    from dq_platform.sinks import shipping

    if not (sinks := opened.dataset(dataset).sinks):
        raise UsageError(f"{dataset} declares no sinks.")
    with runs.DagsterRunner(opened, dataset) as runner:
        if again:
            shipping.start_again(runner.record, sinks, opened.run.id)
        if failure := runner.finish():
            raise DqError(failure)
    output.say(f"The sinks of {dataset} have all that was promoted.")
    return FINE
