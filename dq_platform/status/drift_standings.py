"""Which promoted versions a drift rule may learn from, and which of its failures wait for a person."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dq_platform.model import acts
from dq_platform.model.assertions.base import ON_TRIAL
from dq_platform.model.assertions.deliveries import Drift
from dq_platform.model.dataset import Dataset
from dq_platform.project import Project
from dq_platform.record.dataset_record import Record
from dq_platform.record.past_deliveries import PastDelivery
from dq_platform.status import suspicion, windows

if TYPE_CHECKING:  # answering for a state loads no statistics
    from dq_platform.checks.drift.baseline import Standing


def _suspect(project: Project, record: Record, until: datetime | None) -> set[int]:
    """The arrivals that a corruption window marks, or marked before it was closed."""
    marks = (
        each for each in suspicion.marks_on(project, record.dataset) if not until or each.window.opening.at < until
    )
    closed = windows.once_bad(project.database, record.record, until)
    return closed | {each.interval.promotion.arrival for each in marks}


@dataclass(frozen=True)
class Standings:
    """What the record says about a dataset's promoted deliveries, for one drift rule."""

    record: Record
    before: int | None
    rule: Drift
    failed: set[int]
    """Judgements."""
    accepted: set[str]
    """Versions."""
    suspect: set[int]
    """Arrivals."""
    in_volume: set[int]
    """The judgements that failed for their row count alone."""

    @classmethod
    def read(
        cls,
        project: Project,
        record: Record,
        rule: Drift,
        before: int | None = None,
        unrecorded: Mapping[int, bool] | None = None,
    ) -> "Standings":
        """Reads them. With `before`, a decision's id, only what people had said by then counts.

        `unrecorded` says, by judgement, whether the rule has just failed a version.
        """
        rule = rule.model_copy(update={"name": rule.name.removesuffix(ON_TRIAL)})
        until = None if before is None else record.decisions.time_of(before)
        changes = record.verdicts.failing(rule.name, rule.version)
        fails = dict.fromkeys(changes, True) | dict(unrecorded or {})
        done, accepted = project.record(record.dataset).acts, set[str]()
        # An override says nothing about drift unless this rule is what held the version.
        for act in done.under_any_schema(
            acts.ACCEPT_DRIFT, acts.FALSE_POSITIVE, *[acts.OVERRIDE] * (rule.action == "block")
        ):
            is_about_it = act.subject in (None, rule.name) or act.detail["version"] == rule.version
            if is_about_it and (until is None or act.at < until):
                accepted.update(act.detail.get("versions", [act.version]))
        failed = {judgement for judgement, has_failed in fails.items() if has_failed}
        in_volume = {id for id, some in changes.items() if [each["family"] for each in some or ()] == ["volume"]}
        return cls(record, before, rule, failed, accepted, _suspect(project, record, until), in_volume)

    @cached_property
    def _last_usual(self) -> int:
        """The arrival of the newest delivery that has not failed."""
        deliveries = self.record.deliveries.profiled(self.before)
        return next(
            (it.arrival for it in deliveries if it.judgement not in self.failed and it.arrival not in self.suspect), 0
        )

    def of(self, delivery: PastDelivery) -> "Standing":
        """A delivery's standing. No acceptance outweighs a corruption window."""
        if delivery.arrival in self.suspect:
            return "excluded"
        if delivery.judgement not in self.failed:
            return "usual"
        if delivery.version in self.accepted:
            return "accepted"
        # A row count that has come back by itself may be a night or a weekend. Medians ignore it if it is not.
        return "usual" if delivery.judgement in self.in_volume and delivery.arrival < self._last_usual else "excluded"

    def open_failures(self) -> list[PastDelivery]:
        """The failures since the rule last passed or a change was accepted, newest first, less the suspect ones."""
        found, rule = [], self.rule
        for each in self.record.deliveries.profiled(self.before) if self.failed else ():
            if each.arrival in self.suspect:
                continue
            if self.of(each) == "excluded":
                found.append(each)
            elif self.record.verdicts.conclusion(each.judgement, rule.name, rule.version):
                break
        return found


def drifting(project: Project, in_force: Dataset) -> Iterator[dict[str, Any]]:
    """The open failures of each drift rule that has no `action`, whether declared or imposed by probation."""
    record = project.record(in_force.name)
    for rule in (each for each in in_force.assertions if isinstance(each, Drift) and each.action is None):
        failures = Standings.read(project, record, rule).open_failures()
        if newest := failures and record.verdicts.conclusion(failures[0].judgement, rule.name, rule.version):
            yield {"rule": rule.name, "versions": [each.version for each in failures[::-1]], "detail": newest.detail}
