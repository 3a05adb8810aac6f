"""What workspace.yaml loads: the project in DQ_PROJECT, or else in the current folder."""

from dq_platform.authoring.loading import load_declarations
from dq_platform.orchestration.project_definitions import build_definitions

defs = build_definitions(load_declarations())
