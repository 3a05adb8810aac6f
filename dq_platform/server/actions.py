"""What a steward can do, for the API and the console alike. Each returns what has come of it."""

import json
import subprocess
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal

from dq_platform.actions import holds
from dq_platform.model.errors import DqError
from dq_platform.model.records import Version
from dq_platform.project import Project
from dq_platform.status.index import state_of

RuleAct = Literal["confirm", "withdraw", "promote", "close"]


def _on_version(project: Project, name: str, prefix: str, act: Callable[[Version], None]) -> Version:
    from dq_platform.ingest.runner import Runner  # loads Polars, which answering a state does not need

    runner = Runner(project, name)
    with runner.record.lock():
        runner.recover()
        act(version := runner.record.versions.find(prefix))
    return version


def _through_the_gate(project: Project, version: Version) -> dict[str, Any]:
    """In a process of its own, because judging a large file again must not stall or kill the server."""
    name = version.dataset
    command = [sys.executable, "-P", "-m", "dq_platform", "backfill", "--json", "--project", str(project.declared.root)]
    done = subprocess.run([*command, name, version.id], capture_output=True, text=True, check=False)
    if not done.stdout:
        project.log("not_released", name, version.id, error=done.stderr[-2000:])
        raise DqError(f"That is on the record, but the run failed. `dq backfill {name} {version.id}` tries it again.")
    return dict(json.loads(done.stdout))


def approve(project: Project, name: str, version: str, reason: str) -> dict[str, Any]:
    """Approves a version, and takes it through the gate."""
    return _through_the_gate(
        project, _on_version(project, name, version, lambda it: holds.approve(project, it, reason))
    )


def override(project: Project, name: str, version: str, lasting: timedelta, reason: str) -> dict[str, Any]:
    """Overrides a hold, and takes the version through the gate."""
    found = _on_version(project, name, version, lambda it: holds.override(project, it, lasting, reason))
    return _through_the_gate(project, found)


def dismiss(project: Project, name: str, version: str, reason: str) -> dict[str, Any]:
    """Dismisses a hold, or what is owed about a served version."""
    _on_version(project, name, version, lambda it: holds.dismiss(project, it, reason))
    return state_of(project, name).as_json(name)


def on_rule(project: Project, name: str, act: RuleAct, rule: str, reason: str) -> dict[str, Any]:
    """Confirms, withdraws or promotes a rule, or closes its window."""
    from dq_platform.actions import rule_life

    getattr(rule_life, act)(project, project.dataset(name).name, rule, reason)
    return state_of(project, name).as_json(name)
