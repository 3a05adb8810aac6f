"""A dataset's versions with their verdicts, as its pages show them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dq_platform.model.dataset import Dataset
from dq_platform.model.records import Judgement, Version
from dq_platform.record.dataset_record import Record
from dq_platform.record.verdicts import StoredVerdict
from dq_platform.server.listings import Page, cut
from dq_platform.status.timeline import Timeline, VersionStatus

_COLUMNS = 30


@dataclass(frozen=True)
class Shown:
    """A version with all that its page shows."""

    version: Version
    status: VersionStatus
    judgement: Judgement | None
    verdicts: Sequence[StoredVerdict]

    @property
    def decision(self) -> str:
        """What has become of it, in one word."""
        status = self.status
        if status.promoted:
            return "overridden" if status.override else "promoted"
        if status.reason in ("retracted", "superseded"):
            return status.reason
        return "dismissed" if status.settled else "held" if status.decision else "waiting"


def _shown(record: Record, status: VersionStatus) -> Shown:
    version = record.versions.get(status.id)
    judgement = record.judgements.of(version)
    return Shown(version, status, judgement, record.verdicts.on(judgement.id) if judgement else [])


def recent(record: Record, cursor: int) -> Page[Shown]:
    """A page of versions, newest first."""
    page = cut(list(reversed(Timeline.read(record).latest.values())), cursor, _COLUMNS)
    return Page([_shown(record, each) for each in page.items], page.next)


def one(record: Record, prefix: str) -> Shown:
    """The version that goes by this name."""
    id = record.versions.find(prefix).id
    return _shown(record, Timeline.read(record).latest[id])


def grid(dataset: Dataset, versions: Sequence[Shown]) -> dict[str, dict[str, Any]]:
    """The verdicts by assertion and version. Of a rule's versions, a failure that counted beats the declared one."""
    declared = {rule.name: rule.version for rule in dataset.assertions}
    found: dict[str, dict[str, Any]] = {name: {} for name in dataset.checks}

    def weight(verdict: Any) -> tuple[bool, bool]:
        return (verdict.outcome != "pass" and verdict.action != "advise"), declared.get(
            verdict.assertion
        ) == verdict.assertion_version

    for each in versions:
        latest = {(verdict.assertion, verdict.assertion_version): verdict for verdict in each.verdicts}
        for verdict in sorted(latest.values(), key=weight):
            found.setdefault(verdict.assertion, {})[each.version.id] = verdict
    return found
