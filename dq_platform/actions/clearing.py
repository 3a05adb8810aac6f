"""A person's word that what was built on bad data was not harmed by it."""

from dq_platform.authority import Authority
from dq_platform.model import acts
from dq_platform.model.errors import UsageError
from dq_platform.model.records import Version
from dq_platform.project import Project
from dq_platform.status import suspicion, windows


def clear_dataset(project: Project, name: str, reason: str, version: Version | None = None) -> None:
    """Takes the suspect marks off a dataset, or off one version. A window's own versions cannot be cleared."""
    Authority.over(project, name).require(acts.CLEAR, reason, version)
    with project.record(name).lock():
        marks: dict[str, list[int]] = {}
        for mark in suspicion.marks_on(project, name):
            if mark.built_on and (version is None or version.id == mark.interval.promotion.version):
                marks.setdefault(str(mark.window.id), []).append(mark.interval.promotion.arrival)
        if not marks:
            raise UsageError(
                "Nothing there is marked for being built on suspect data. `dq retract` takes a bad version out."
            )
        Authority.over(project, name).record(acts.CLEAR, reason, version, detail={"marks": marks})


def clear_table(project: Project, table: str, reason: str) -> None:
    """Takes the marks off an insight table. It has no owner, so the owner of each window's dataset answers for it."""
    build = project.insights.served().get(table)
    opened = [window for window, _ in suspicion.marks_on_insight(project, table, build)] if build else []
    if not (build and opened):
        raise UsageError(f"{windows.INSIGHT}{table} is not marked as suspect.")
    for window in opened:
        detail = {"table": table, "marks": {str(window.id): [build.id]}}
        Authority(project, window.declaration(project.declared)).record(acts.CLEAR, reason, detail=detail)
