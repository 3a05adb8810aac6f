"""What workspace.yaml loads: the project in DQ_PROJECT, or else in the current folder."""

from dq_platform.authoring.loading import load_declarations
from dq_platform.authoring.scaffold import refuse_foreign_instance
from dq_platform.orchestration.project_definitions import build_definitions

_project = load_declarations()
refuse_foreign_instance(_project)
defs = build_definitions(_project)
