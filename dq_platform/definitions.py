"""What workspace.yaml loads: the project in DQ_PROJECT, or else in the current folder."""

import os
from pathlib import Path

from dq_platform.authoring.project import load_project
from dq_platform.orchestration.project_definitions import build_definitions

defs = build_definitions(load_project(Path(os.environ.get("DQ_PROJECT", "."))))
