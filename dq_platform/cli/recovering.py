"""Commands that find what bad data reached, and take it back."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from dq_platform.cli import findings, output
from dq_platform.cli.ingesting import report, running
from dq_platform.cli.options import (
    FINE,
    NOT_GOOD,
    AsJson,
    DatasetName,
    ProjectFolder,
    Reason,
    VersionId,
    open_project,
    open_to_run,
)
from dq_platform.model.acts import DROPPED

if TYPE_CHECKING:
    from dq_platform.project import Project


def impact(
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]", help="Default: all.")] = None,
    closed: Annotated[bool, typer.Option("--closed", help="Closed windows too.")] = False,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Show what each corruption window reached, and what is left to do. Exits with 1 while anything is suspect."""
    opened = open_project(project, create=False)
    from dq_platform.history import impact
    from dq_platform.status import windows

    name = dataset and opened.dataset(dataset).name
    found = [impact.of(opened, window) for window in windows.windows(opened.database, closed) if not window.is_void]
    found = [each for each in found if not name or any(reached.name == name for reached in each.reached)]
    for each in found:
        output.emit(each.as_json()) if json else findings.show_impact(each)
    if not found:
        output.say("No corruption window is open. `dq rules confirm` opens one.", to=output.told(json))
    return NOT_GOOD if any(each.to_do for each in found) else FINE


def retract(
    dataset: DatasetName, version: VersionId, reason: Reason, json: AsJson = False, project: ProjectFolder = None
) -> int:
    """Take a version out of silver, free its keys, and restate sinks and insights."""
    opened = open_to_run(project, dataset)
    from dq_platform.actions import retraction
    from dq_platform.status.index import state_of

    with running(opened, dataset) as runner:
        retraction.retract(runner, found := runner.record.versions.find(version), reason)
    now, told = state_of(opened, dataset), output.told(json)
    state = now.state
    if json:
        output.emit({"dataset": dataset, "version": found.id, "retracted": True, "state": state})
    else:
        output.say(f"Retracted version {found.id}. {dataset} is now ", output.word(state), ".")
    for each in now.owed:
        output.say(f"It is not good, because {each['why']}.", to=told)
    restate_insights(opened, dataset, told)
    return FINE


def replace(
    dataset: DatasetName,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The served version that is wrong.", show_default=False)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The version that corrects it.", show_default=False)],
    reason: Reason,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Retract a wrong version, and serve its correction in its place. Nothing changes if that would be held."""
    opened = open_to_run(project, dataset)
    from dq_platform.actions import replacing
    from dq_platform.status.facts import timeline_of

    with running(opened, dataset) as runner:
        timeline, versions = timeline_of(opened, dataset), runner.record.versions
        # A correction often has the name of the file that it corrects.
        wrong = versions.find(old, prefer=[*runner.record.acts.retractions(), *(it.id for it in timeline.served)])
        right = versions.find(new, prefer=[id for id in timeline.latest if id != wrong.id])
        code = report([(right.source, lambda: replacing.replace(runner, wrong, right, reason))], json)
    output.say(f"Version {wrong.id} is retracted.", to=output.told(json))
    restate_insights(opened, dataset, output.told(json))
    return code


def restate_insights(project: "Project", dataset: str, told: Console) -> None:
    """Builds the insights again, if they read a dataset whose rows have just been changed, or empties them."""
    read = (name for table, build in project.insights.served().items() for name in build.pins_of(table))
    if any(name.partition(DROPPED)[0] == dataset for name in read):
        from dq_platform.insights import withdrawing
        from dq_platform.model.error_texts import described
        from dq_platform.orchestration.insight_runs import run_insights

        try:
            outcome, fault = run_insights(project, again=False)
            output.say(f"Insights: {outcome.message} {fault or ''}", to=told)
        except Exception as error:  # the change stands
            output.say(f"Insights were not restated. {described(error)}", to=output.errors)
        for line in withdrawing.notices(project):
            output.say(line, to=told)


def clear(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A dataset, or insight.NAME.", show_default=False)],
    reason: Reason,
    project: ProjectFolder = None,
) -> int:
    """Dismiss the suspect marks on something that was built on bad data, and was not harmed by it."""
    opened = open_project(project)
    from dq_platform.actions import clearing
    from dq_platform.status.index import state_of_table
    from dq_platform.status.windows import INSIGHT

    if table.startswith(INSIGHT):
        clearing.clear_table(opened, table.removeprefix(INSIGHT), reason)
    else:
        clearing.clear_dataset(opened, table, reason)
    output.say(f"Cleared. {table} is now ", output.word(state_of_table(opened, table).state), ".")
    return FINE


def pin(
    dataset: DatasetName,
    consumer: Annotated[str, typer.Option(help="Who will read it.", show_default=False)],
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Print the last Delta version or snapshot that is known to be good, and note who reads it."""
    opened = open_project(project, dataset)
    from dq_platform.actions import consumers
    from dq_platform.record.readings import PIN
    from dq_platform.status.pins import state_to_pin

    now = state_to_pin(opened, dataset)
    consumers.note(opened.record(dataset).readings, PIN, consumer, now)
    output.emit(now.as_json(dataset) | {"consumer": consumer}) if json else output.say(str(now.pin))
    return FINE
