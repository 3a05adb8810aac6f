"""Commands that are the ways back from a hold."""

from functools import partial
from typing import Annotated

import typer

from dq_platform.cli import output
from dq_platform.cli.ingesting import located, report, running
from dq_platform.cli.options import (
    FINE,
    AsJson,
    DatasetName,
    OnlyCode,
    OnlyVersion,
    ProjectFolder,
    Reason,
    VersionId,
    duration,
    open_project,
    open_to_run,
)
from dq_platform.model.errors import UsageError


def approve(
    dataset: DatasetName, version: VersionId, reason: Reason, json: AsJson = False, project: ProjectFolder = None
) -> int:
    """Release a version that waits for approval. Its keys are checked against silver as it is now."""
    opened = open_to_run(project, dataset)
    from dq_platform.actions import holds

    with running(opened, dataset) as runner, runner.record.lock():
        runner.recover()
        held = runner.record.versions.find(version)
        holds.approve(opened, held, reason)
        return report([(held.source, partial(runner.run, held))], json)


def override(
    dataset: DatasetName,
    version: VersionId,
    lasting: Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as 48h or 7d.", show_default=False)],
    reason: Reason,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Serve a held version for a time. When that ends, the dataset is blocked until the version is dealt with."""
    opened, span = open_to_run(project, dataset), duration(lasting)
    from dq_platform.actions import holds

    with running(opened, dataset) as runner, runner.record.lock():
        runner.recover()
        held = runner.record.versions.find(version)
        holds.override(opened, held, span, reason)
        return report([(held.source, partial(runner.run, held))], json)


def dismiss(
    dataset: DatasetName, version: VersionId, reason: Reason, json: AsJson = False, project: ProjectFolder = None
) -> int:
    """Do without a held version, or accept a served one that is unjudged, has conflicts or was built on bad data."""
    opened = open_project(project, dataset)
    from dq_platform.actions import clearing, holds
    from dq_platform.ingest.runner import Runner
    from dq_platform.status.index import state_of

    runner = Runner(opened, dataset)
    with runner.record.lock():
        runner.recover()
        now = state_of(opened, dataset)
        held = runner.record.versions.find(version, prefer=[*now.held, *(each["version"] for each in now.owed)])
        if held.id in now.suspect:
            clearing.clear_dataset(opened, dataset, reason, held)
        else:
            holds.dismiss(opened, held, reason)
    state = state_of(opened, dataset).state
    if json:
        output.emit({"dataset": dataset, "version": held.id, "dismissed": True, "state": state})
    else:
        output.say(f"Dismissed version {held.id}. {dataset} is now ", output.word(state), ".")
    return FINE


def resume(
    dataset: DatasetName,
    reason: Annotated[str, typer.Option(help="Why. It goes on the record.")] = "resumed",
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Close the breaker, and take the versions that it held through the gate."""
    opened = open_to_run(project, dataset)
    from dq_platform.actions import holds

    with running(opened, dataset) as runner, runner.record.lock():
        halted = holds.resume(opened, dataset, reason)
        output.say(f"The breaker of {dataset} is closed.", to=output.told(json))
        report([(version.source, partial(runner.run, version)) for version in halted], json)
    return FINE


def replay(
    dataset: DatasetName,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="A corrected export, instead of the rows as they are.")
    ] = None,
    version: OnlyVersion = None,
    code: OnlyCode = None,
    condemned: Annotated[bool, typer.Option("--condemned", help="Condemned rows instead. Needs --reason.")] = False,
    reason: Annotated[str, typer.Option(help="Why. It goes on the record.")] = "",
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Put quarantined rows through the gate again, as a new version, under today's rules."""
    if file and (version or code):
        raise UsageError("A corrected file is replayed whole, so --version and --code do not apply.")
    opened = open_to_run(project, dataset)
    from dq_platform.actions import replays

    corrected = located(opened, dataset, [file])[0] if file else None
    with (
        running(opened, dataset) as runner,
        replays.replay(runner, corrected, version, code, condemned, reason) as rows,
    ):
        if not rows:
            output.say("No open rows of a promoted version match.", to=output.told(json))
        return report([(rows[0].place.name, partial(runner.ingest, *rows))] if rows else [], json)
