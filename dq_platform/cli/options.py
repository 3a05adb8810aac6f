"""Arguments that several commands share."""

import os
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, overload

import typer

from dq_platform.cli import output
from dq_platform.model.errors import UsageError

if TYPE_CHECKING:
    from dq_platform.lake.location import Location
    from dq_platform.model.declarations import Declarations
    from dq_platform.project import Project

FINE, NOT_GOOD, WRONG_CALL, FAULT = range(4)


class EngineName(StrEnum):
    """The values of `--engine`."""

    polars = "polars"
    duckdb = "duckdb"
    spark = "spark"


DatasetName = Annotated[str, typer.Argument(metavar="DATASET", show_default=False)]
VersionId = Annotated[
    str, typer.Argument(metavar="VERSION", help="Its id, the start of it, or its file's name.", show_default=False)
]
OnlyVersion = Annotated[str | None, typer.Option("--version", help="Only this version.")]
OnlyCode = Annotated[str | None, typer.Option("--code", help="Only rows whose first failure has this code.")]
ProjectFolder = Annotated[
    Path | None, typer.Option("--project", help="The project's folder. Default: DQ_PROJECT, or this one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Reason = Annotated[str, typer.Option(help="Why. It goes on the record.", show_default=False)]
EngineChoice = Annotated[EngineName | None, typer.Option(help="Use this engine, whatever the file's size.")]


@overload
def duration(text: str) -> timedelta: ...
@overload
def duration(text: str | None) -> timedelta | None: ...
def duration(text: str | None) -> timedelta | None:
    """Parses an option such as `4h`."""
    from dq_platform.model.fields import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def location(name: str) -> "Location":
    """The place that an argument names, on disk or S3."""
    from dq_platform.lake.location import Location

    # Unlike `resolve`, this keeps the name of a link.
    return Location(name.rstrip("/") if name.startswith("s3://") else os.path.abspath(name))  # noqa: PTH100


def declarations_in(folder: Path | None, warn: bool = False) -> "Declarations":
    """Loads the YAML of the project in a folder. A command on all datasets `warn`s of errors, and goes on."""
    from dq_platform.authoring.loading import InvalidProject, load_declarations, load_without_errors

    if not warn:
        return load_declarations(folder)
    try:
        return load_without_errors(folder)
    except InvalidProject as invalid:
        declared = load_declarations(folder)
        for line in (*map(str, invalid.problems), "What these errors bear on is stopped. The rest goes on."):
            output.say(line, to=output.errors)
        return declared


def open_project(folder: Path | None, dataset: str | None = None, create: bool = True, **run: Any) -> "Project":
    """Opens the project in a folder, once it is known to have the dataset that the command names."""
    from dq_platform.project import Project

    declared = declarations_in(folder)
    if dataset is not None:
        declared.dataset(dataset)
    return Project.open(declared, create, **run)


def open_all(folder: Path | None, create: bool = True) -> "Project":
    """Opens the project for a command on all of its datasets."""
    from dq_platform.project import Project

    return Project.open(declarations_in(folder, warn=True), create)


def open_to_run(folder: Path | None, dataset: str, **run: Any) -> "Project":
    """Opens a project, once every variable that running this dataset needs is set."""
    from dq_platform.project import Project

    declared = declarations_in(folder)
    declared.require_variables(declared.dataset(dataset))
    return Project.open(declared, **run)
