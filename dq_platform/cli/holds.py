"""Commands that are the ways back from a hold."""

import tempfile
from functools import partial
from pathlib import Path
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
    open_dataset,
    open_to_run,
)
from dq_platform.model.errors import UsageError


def approve(
    dataset: DatasetName, version: VersionId, reason: Reason, json: AsJson = False, project: ProjectFolder = None
) -> int:
    """Release a version that waits for approval. Its keys are checked against silver as it is now."""
    context = open_to_run(project, dataset)
    from dq_platform.pipeline import recovery
    from dq_platform.pipeline.stewardship import holds

    with running(context) as runner, context.lock():
        recovery.open_silver(context)
        held = context.ledger.find_version(version)
        holds.approve(context, held, reason)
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
    context, span = open_to_run(project, dataset), duration(lasting)
    from dq_platform.pipeline import recovery
    from dq_platform.pipeline.stewardship import holds

    with running(context) as runner, context.lock():
        recovery.open_silver(context)
        held = context.ledger.find_version(version)
        holds.override(context, held, span, reason)
        return report([(held.source, partial(runner.run, held))], json)


def dismiss(
    dataset: DatasetName, version: VersionId, reason: Reason, json: AsJson = False, project: ProjectFolder = None
) -> int:
    """Do without a held version, or dismiss the suspect mark on one that was built on bad data."""
    context = open_dataset(project, dataset)
    from dq_platform.history import impact
    from dq_platform.pipeline import recovery
    from dq_platform.pipeline.standing.states import state_of
    from dq_platform.pipeline.stewardship import holds

    with context.lock():
        recovery.open_silver(context)
        held = context.ledger.find_version(version, prefer=state_of(context).held)
        if held.id in state_of(context).suspect:
            impact.clear_dataset(context, reason, held)
        else:
            holds.dismiss(context, held, reason)
    state = state_of(context).state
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
    context = open_to_run(project, dataset)
    from dq_platform.pipeline.stewardship import holds

    with running(context) as runner, context.lock():
        halted = holds.resume(context, reason)
        output.say(f"The breaker of {dataset} is closed.", to=output.errors if json else output.console)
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
    context = open_to_run(project, dataset)
    from dq_platform.model.records import PARDON, REPLAY
    from dq_platform.pipeline import recovery
    from dq_platform.pipeline.set_aside import replaying
    from dq_platform.pipeline.stewardship import authority

    replaying.check_replayable(context.dataset)
    with running(context) as runner, context.lock(), tempfile.TemporaryDirectory(prefix="dq-replay-") as folder:
        recovery.open_silver(context)
        rows, only = Path(folder, "replay.csv"), version and context.ledger.find_version(version).id
        if not file and not replaying.write_open_rows(context, rows, only, code, condemned):
            output.say("No open rows of a promoted version match.", to=output.errors if json else output.console)
            return FINE
        (source,) = located([file or str(rows)])
        if file:
            replaying.check_export(context, source)
        about = {"file": file and source.name, "version": only, "code": code}
        kind = PARDON if condemned else REPLAY
        authority.record_act(context, kind, reason if condemned else reason or "replayed", detail=about)
        return report([(source.name, partial(runner.ingest, source, kind))], json)
