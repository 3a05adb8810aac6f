"""Imported datasets become files: all of them or none, and never in place of another."""

from contextlib import ExitStack
from pathlib import Path

from dq_platform.authoring.loading import load_without_errors
from dq_platform.authoring.odcs.importing import Imported
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError


def save(project: Declarations, imported: list[Imported]) -> list[Path]:
    """Writes each imported dataset's YAML, and returns the paths. If the project would not load, none is kept."""
    names = [each.dataset.name for each in imported]
    paths = [project.root / "datasets" / f"{name}.yaml" for name in names]
    if taken := [name for name, path in zip(names, paths, strict=True) if name in project.outlines or path.exists()]:
        raise UsageError(f"Nothing was written: the project already has {', '.join(taken)}. `--print` shows the YAML.")
    with ExitStack() as undo:
        for each, path in zip(imported, paths, strict=True):
            with path.open("x", encoding="utf-8") as file:
                undo.callback(path.unlink)
                file.write(each.text)
        load_without_errors(project.root)  # what does not pass lint does not stay
        undo.pop_all()
    return paths
