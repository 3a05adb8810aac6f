"""Commands that exchange datasets with other tools, as ODCS contracts."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dq_platform.cli import output
from dq_platform.cli.options import FINE, AsJson, DatasetName, ProjectFolder, declarations_in
from dq_platform.model.errors import UsageError

if TYPE_CHECKING:
    from dq_platform.model.dataset import Dataset

app = typer.Typer(no_args_is_help=True, help="Import and export Open Data Contract Standard (ODCS) v3 contracts.")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False, show_default=False)],
    only_print: Annotated[bool, typer.Option("--print", help="Print the YAML, and write nothing.")] = False,
    json: AsJson = False,
    project: ProjectFolder = None,
) -> int:
    """Write a dataset for each schema object, and list what was not carried over."""
    from dq_platform.authoring.odcs import documents, importing, nodes, saving
    from dq_platform.authoring.validation import show

    contract = documents.read_contract(file)
    files: list[str | None]
    if only_print:
        imported = importing.import_contract(contract, _datasets_if_any(project))
        files = [None] * len(imported)
    else:
        loaded = declarations_in(project)
        imported = importing.import_contract(contract, loaded.datasets)
        files = [path.relative_to(loaded.root).as_posix() for path in saving.save(loaded, imported)]
    for number, (each, path) in enumerate(zip(imported, files, strict=True)):
        if json:
            left = [{"path": show(omission.path), "reason": omission.reason} for omission in each.omissions]
            text = {"yaml": each.text} if only_print else {}
            output.emit({"dataset": each.dataset.name, "file": path, "not_carried": left} | text)
        elif only_print:
            print("---\n" if number else "", each.text, sep="", end="")
        else:
            output.say(f"Wrote {path}")
    if not json:
        _list("Not carried over:", nodes.listing(contract.omissions()))
    return FINE


@app.command()
def export(dataset: DatasetName, project: ProjectFolder = None) -> int:
    """Print a dataset as a contract, and list what only this tool will understand."""
    from dq_platform.authoring.odcs import documents, exporting

    loaded = declarations_in(project)
    exported = exporting.export_dataset(loaded.dataset(dataset), loaded.datasets)
    print(documents.as_yaml(exported.contract), end="")
    _list("Only dq-platform will understand:", exported.ours_only)
    return FINE


def _datasets_if_any(project: Path | None) -> Mapping[str, "Dataset"]:
    from dq_platform.authoring.loading import InvalidProject

    try:
        return declarations_in(project).datasets
    except UsageError as error:
        if project or isinstance(error, InvalidProject):
            raise
        return {}


def _list(heading: str, lines: list[str]) -> None:
    if lines:
        output.say(heading, to=output.errors)
    for line in lines:
        output.say(line, indent=2, to=output.errors)
