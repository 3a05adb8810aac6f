"""A project's further code locations. Each that `locations` in dq.yaml names is an attribute of this module."""

from functools import cache

from dq_platform.authoring.loading import project_folder
from dq_platform.orchestration.location import CodeLocation
from dq_platform.orchestration.project_definitions import Repository


@cache
def __getattr__(name: str) -> Repository:
    if name.startswith("_"):
        raise AttributeError(name)
    return Repository(CodeLocation(project_folder(), name))
