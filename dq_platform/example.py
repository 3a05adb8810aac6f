"""A code location to look around in: the project in DQ_PROJECT, or else an example in the folder dq-demo."""

import os
import shutil
from pathlib import Path

from dq_platform.authoring.loading import project_folder
from dq_platform.authoring.scaffold import create_project
from dq_platform.orchestration.location import CodeLocation
from dq_platform.orchestration.project_definitions import Repository

# A good file, one with a few bad rows, one that is held, and one that waits for a person.
_LANDED = {"transactions": ("monday.csv", "tuesday.csv", "wednesday.csv"), "refunds": ("refunds.csv",)}


def _example(folder: Path) -> Path:
    if not folder.exists():
        create_project(folder, "transactions")
        for dataset, names in _LANDED.items():
            for name in names:
                shutil.copy(folder / "samples" / name, folder / "landing" / dataset)
    return folder


defs = Repository(CodeLocation(project_folder(os.environ.get("DQ_PROJECT") or _example(Path("dq-demo")))))
