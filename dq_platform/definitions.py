"""The main code location of the project in DQ_PROJECT, or else in the current folder. workspace.yaml names it."""

from dq_platform.authoring.loading import project_folder
from dq_platform.orchestration.location import CodeLocation
from dq_platform.orchestration.project_definitions import Repository

defs = Repository(CodeLocation(project_folder()))
