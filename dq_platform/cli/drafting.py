"""The command that drafts a dataset from a file, a zip or a folder."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dq_platform.cli import output
from dq_platform.cli.options import FINE, location
from dq_platform.model.errors import Unreadable, UsageError

if TYPE_CHECKING:
    from dq_platform.lake.delivery import DeliveredFile


def _delivered(name: str) -> list["DeliveredFile"]:
    """The file that a person named, or the data files below the folder."""
    from dq_platform.connectors.folders import named_folder
    from dq_platform.lake import aws
    from dq_platform.lake.delivery import DeliveredFile, folder_values, is_clutter
    from dq_platform.lake.listing import files_under
    from dq_platform.model.sources import FileSource

    if name != name.encode(errors="replace").decode():
        raise UsageError(f"The name {name!a} is not UTF-8 text. Rename the file.")
    place = location(name)
    if place.size() is not None:
        if place.is_local and not os.access(name, os.R_OK):
            raise UsageError(f"You have no permission to read {name}.")
        return [DeliveredFile(place.name, place)]
    entries = files_under(place, aws.listing_client) if not place.is_local or Path(name).is_dir() else []
    folder = named_folder(place, entries, lambda file: not is_clutter(file.relative_to(place)), FileSource())
    if folder.waits_for:
        raise UsageError(f"{name} is still being written. Wait for {folder.waits_for}.")
    if not folder.files:
        raise UsageError(f"There is no file {name}, and no folder of that name with data files.")
    paths = {entry.file.relative_to(place): entry.file for entry in folder.files}
    return [DeliveredFile(path, file, folder_values(path)) for path, file in paths.items()]


def profile(
    file: Annotated[str, typer.Argument(metavar="FILE", show_default=False)],
    name: Annotated[str | None, typer.Option(help="The dataset's name. Default: from the file's.")] = None,
) -> int:
    """Draft a dataset's YAML from a file, a zip or a folder, on standard output."""
    from pydantic import TypeAdapter, ValidationError

    from dq_platform.authoring.drafting import names
    from dq_platform.authoring.drafting.draft import draft_dataset
    from dq_platform.authoring.drafting.writing import as_yaml
    from dq_platform.model.fields import Name

    files, title = _delivered(file), location(file).name
    notes = []
    if name is None:
        name = names.slug(re.sub(r"(\.[A-Za-z]+)+$", "", title), "data")
        notes = [f"The dataset is named {name}; --name gives another."] if re.search("[0-9]", name) else []
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise UsageError(f"--name: {error.errors()[0]['ctx']['error']}.") from None
    try:
        with output.progress_bar(title):
            draft = draft_dataset(files, name)
    except Unreadable as error:
        raise UsageError(f"{file}: {error}") from None
    # YAML is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write(as_yaml(draft).encode())
    sys.stdout.flush()
    for warning in (*notes, *draft.all_warnings):
        output.say(warning, to=output.errors)
    return FINE
