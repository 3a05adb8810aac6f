"""`dq table`: what to do about another program's change to silver, or about a new table that is not filled."""

from functools import partial
from pathlib import Path

import typer

from dq_platform.cli import output
from dq_platform.cli.ingesting import report, running
from dq_platform.cli.options import FINE, AsJson, DatasetName, ProjectFolder, Reason, open_to_run

app = typer.Typer(
    no_args_is_help=True, help="Undo or accept another program's change to silver, or switch to a new table."
)


def _settle(act: str, dataset: str, reason: str, json: bool, folder: Path | None) -> int:
    project = open_to_run(folder, dataset)
    from dq_platform.actions import table_changes
    from dq_platform.ingest.sources import undecided
    from dq_platform.status.index import state_of

    with running(project, dataset) as runner, runner.record.lock():
        getattr(table_changes, act)(runner, reason)
        report([(version.source, partial(runner.run, version)) for version in undecided(project, dataset)], json)
    state = state_of(project, dataset).state
    if json:
        output.emit({"dataset": dataset, "done": act, "state": state})
    else:
        output.say(
            f"The change is {'undone' if act == 'undo' else 'accepted'}. {dataset} is now ", output.word(state), "."
        )
    return FINE


@app.command()
def undo(dataset: DatasetName, reason: Reason, json: AsJson = False, project: ProjectFolder = None) -> int:
    """Bring silver back to the rows that passed the gate, and take the versions that waited."""
    return _settle("undo", dataset, reason, json, project)


@app.command()
def accept(dataset: DatasetName, reason: Reason, json: AsJson = False, project: ProjectFolder = None) -> int:
    """Keep silver as it is now, refill the sinks from it, and take the versions that waited."""
    return _settle("accept", dataset, reason, json, project)


@app.command()
def switch(dataset: DatasetName, reason: Reason, project: ProjectFolder = None) -> int:
    """Have the table of a new schema_v answer for the dataset, without the earlier versions that it lacks."""
    opened = open_to_run(project, dataset)
    from dq_platform.actions import table_changes

    with running(opened, dataset) as runner:
        table_changes.switch(runner, reason)
    output.say(f"silver.{dataset} is now the table of {opened.dataset(dataset).schema_v}.")
    return FINE
