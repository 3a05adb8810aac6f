"""Commands that make, check and open a project."""

import os
import shlex
import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dq_platform.cli import output
from dq_platform.cli.options import FINE, WRONG_CALL, AsJson, ProjectFolder, declarations_in


class SchemaName(StrEnum):
    """The JSON schemas that can be printed."""

    dataset = "dataset"
    settings = "settings"
    message = "message"


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    example: Annotated[str, typer.Option(help="starter, transactions or tax.")] = "starter",
) -> int:
    """Start a project, with an example's declarations and sample files."""
    from dq_platform.authoring.scaffold import create_project, dagster_home

    files = create_project(folder, example)
    dagster_home(declarations_in(folder))
    output.say(f"Made a project in {folder.resolve()}:")
    for name in files:
        output.say(name, indent=2)
    enter = "" if folder.resolve() == Path.cwd() else f"`cd {shlex.quote(str(folder))}`, then "
    output.say(f"Next: {enter}`dq ingest DATASET FILE` with one of the samples, and `dq dev` to see the run.")
    return FINE


def lint(json: AsJson = False, project: ProjectFolder = None) -> int:
    """Check the project's YAML, and report every error at once."""
    from dq_platform.authoring.loading import InvalidProject, load_without_errors, undeclared

    try:
        datasets = (declared := load_without_errors(project)).datasets
    except InvalidProject as invalid:
        if not json:
            raise
        for problem in invalid.problems:
            output.emit(asdict(problem))
        return WRONG_CALL
    # A lake on S3 is left to `dq doctor`, so that linting needs no credentials.
    in_bronze = (each.name for each in Path(declared.resolve(declared.settings.lake), "bronze").glob("[a-z]*"))
    for line in undeclared(declared, in_bronze):
        output.say(line, to=output.errors)
    if not json:
        output.say(
            f"No problems in: {', '.join(datasets)}." if datasets else "There are no declarations in datasets/ yet."
        )
    return FINE


def schema(name: Annotated[SchemaName, typer.Argument()] = SchemaName.dataset) -> int:
    """Print the JSON Schema of a dataset's YAML, of dq.yaml, or of a published message."""
    from dq_platform.authoring.scaffold import json_schema

    output.emit(json_schema(name))
    return FINE


def dev(port: Annotated[int, typer.Option()] = 3000, project: ProjectFolder = None) -> int:
    """Open Dagster on the project, on this machine only."""
    from dq_platform.authoring.scaffold import dagster_home, write_workspace

    loaded = declarations_in(project, warn=True)
    loaded.require_variables(*loaded.datasets.values())
    settings = {"DAGSTER_HOME": str(dagster_home(loaded).resolve()), "DQ_PROJECT": str(loaded.root)}
    settings["PWD"] = str(loaded.root)
    write_workspace(loaded)
    os.chdir(loaded.root)
    command = [
        sys.executable,
        "-m",
        "dagster",
        "dev",
        "-w",
        "workspace.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    os.execve(sys.executable, command, os.environ | settings)
