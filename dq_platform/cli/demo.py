"""`dq demo`: makes an example project and runs its story, through the same commands that a user would type."""

import itertools
import re
import shlex
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from dq_platform.cli import output
from dq_platform.cli.options import FINE, location
from dq_platform.model.errors import DqError


def demo(
    context: typer.Context,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: a new dq-demo.")] = None,
) -> int:
    """Make a project from generated data, and show the gate at work."""
    import yaml

    from dq_platform.authoring.scaffold import EXAMPLES, create_project
    from dq_platform.ingest.bronze import sha256_of

    unused = (Path(f"dq-demo-{number}" if number > 1 else "dq-demo") for number in itertools.count(1))
    folder = folder or next(path for path in unused if not path.exists())
    story = next(EXAMPLES.glob("*/story.yaml"))
    create_project(folder, story.parent.name)
    output.say(f"Made a project in {folder}. Its declarations are in {folder / 'datasets'}.")
    with chdir(folder):
        for step in yaml.safe_load(story.read_text(encoding="utf-8")):
            output.console.print()
            if "say" in step:
                output.say(Text(step["say"], "bold"))
            for file, line in step.get("append", {}).items():
                with Path(file).open("a", encoding="utf-8") as declaration:
                    declaration.write(f"  {line}\n")
                output.say(Text(f"{file}: {line}", "dim"))
            command = re.sub(r"\{(.+?)\}", lambda file: sha256_of(location(file[1]))[:8], step["run"])
            output.say(Text(f"$ dq {command}", "dim"))
            code = context.find_root().command.main([*shlex.split(command), "--project", "."], standalone_mode=False)
            if code != step.get("exit", FINE):
                raise DqError(f"`dq {command}` exited with {code}, which is not how the story goes.")
    output.console.print()
    output.say(
        f"To see these runs and their checks in Dagster: `dq dev --project {shlex.quote(str(folder))}`, then open http://127.0.0.1:3000"
    )
    return FINE
