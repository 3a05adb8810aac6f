"""Judges served rows again where the status says that something is owed: unjudged versions, and orphans.

Commit point: the recheck's row in the state database, with its findings. It takes no lock. What is promoted or
retracted meanwhile has a later decision than the one that it records, and is left for the next.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta

import polars as pl

from dq_platform.checks import across_versions, passes
from dq_platform.checks.across_versions import VERSION
from dq_platform.checks.plan import compile_plan
from dq_platform.checks.references import Parent
from dq_platform.checks.row_verdicts import tally
from dq_platform.ingest import retroactive
from dq_platform.ingest.prior_data import StoredPriorData, allowance
from dq_platform.model import clock
from dq_platform.model.assertions.base import Assertion
from dq_platform.model.assertions.identity import References
from dq_platform.model.columns import ROW
from dq_platform.model.dataset import Dataset
from dq_platform.model.error_texts import described
from dq_platform.model.errors import Undecided
from dq_platform.model.records import Judgement, Ruling
from dq_platform.project import Project
from dq_platform.quarantine.missing_rows import finding_of
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.findings import FAILING_ROWS, Finding, Recheck
from dq_platform.status import rules
from dq_platform.status.facts import read_facts
from dq_platform.status.obligations import SAMPLED, UNCHECKED, Obligation
from dq_platform.status.status import Facts, status_from
from dq_platform.tables.base import Table
from dq_platform.validation.validator import parent_of

_LONGEST_PAUSE = timedelta(days=1)


@dataclass(frozen=True)
class _Open:
    """What judging could settle in one dataset."""

    dataset: Dataset
    facts: Facts
    as_of: int
    owed: list[Obligation]
    last: Recheck | None

    @classmethod
    def read(cls, project: Project, name: str) -> "_Open":
        record = project.record(name)
        as_of, dataset = record.decisions.newest_id(), rules.in_force(project, name).dataset
        status = status_from(facts := read_facts(project, dataset), clock.now())
        is_stuck = status.table_change or status.retracting
        enforcing = {rule.name for rule in facts.evidence.rules}
        enforcing -= {name for name, parent in facts.evidence.parents.items() if parent.is_changed}
        owed = [] if is_stuck else [each for each in status.owed if each.rule in enforcing]
        return cls(dataset, facts, as_of, owed, record.findings.last_recheck() if owed else None)

    def inputs_have_changed(self, project: Project) -> bool:
        if not self.owed or any(each.kind == UNCHECKED for each in self.owed):
            return bool(self.owed)
        parents = [*self.dataset.consulted, *[self.dataset.name] * self.dataset.refers_to_itself]
        changed = max((project.record(name).decisions.last_change() or 0 for name in parents), default=0)
        # A retraction may bring back a snapshot that the last recheck did not see.
        if not self.facts.timeline.mode.keeps_rows:
            changed = max([changed, *(each.id for each in self.facts.timeline.decisions if each.retracts)])
        if self.facts.timeline.mode.updates_rows:  # a change may have mended an orphan
            changed = max([changed, *(each.decision.id for each in self.facts.timeline.commits)])
        return any(changed > max(each.promotion.as_of, self.last.as_of if self.last else 0) for each in self.owed)

    def is_worth_a_try(self) -> bool:
        """What could not be judged is tried again after as long as it has been in doubt, and at least once a day."""
        last, doubts = self.last, [each.promotion for each in self.owed if each.kind != FAILING_ROWS]
        if not last or last.basis != self.dataset.fingerprint:
            return bool(self.owed)
        pause = min((min(last.at - each.at, _LONGEST_PAUSE) for each in doubts), default=None)
        return pause is not None and clock.now() - last.at >= pause


def is_due(project: Project, name: str) -> bool:
    """Whether a sweep should ask for a recheck of this dataset."""
    found = _Open.read(project, name)
    return found.inputs_have_changed(project) or found.is_worth_a_try()


def recheck(project: Project, name: str, only_if_inputs_changed: bool = False) -> list[tuple[Judgement, Ruling]]:
    """Judges whatever can be judged now, within the budget. Returns the verdicts that this adds."""
    found = _Open.read(project, name)
    if not found.owed or (only_if_inputs_changed and not found.inputs_have_changed(project)):
        return []
    table = project.table(name)
    if (inspection := table.inspect()) and inspection.change:
        return []
    work = _Work(project, table, found, allowance(found.dataset, table.record, project.settings.price))
    work.parents |= found.last.parents if found.last else {}
    for rule in found.facts.evidence.rules:
        if owed := [each for each in found.owed if each.rule == rule.name]:
            work.look_up(rule, owed) if isinstance(rule, References) else work.judge(rule, owed)
    table.record.verdicts.add_retroactive(work.verdicts, project.run.id)
    done = Recheck(found.as_of, found.dataset.fingerprint, work.parents, work.spent, clock.now())
    table.record.findings.update(work.findings, done, found.facts.evidence.rules)
    project.log("rechecked", name, verdicts=len(work.verdicts), orphans=sum(each.rows for each in work.findings))
    return work.verdicts


def follow(project: Project, names: Iterable[str]) -> None:
    """Rechecks those of these datasets whose inputs have changed."""
    for name in names:
        try:
            recheck(project, name, only_if_inputs_changed=True)
        except Exception as error:  # its state says that it is owed, and the sweeper tries again
            project.log("not_rechecked", name, level=logging.WARNING, error=described(error))


@dataclass
class _Work:
    """One recheck's budget, and what it has found so far."""

    project: Project
    table: Table
    open: _Open
    budget: int | None
    spent: int = 0
    parents: dict[str, tuple[str, int]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    verdicts: list[tuple[Judgement, Ruling]] = field(default_factory=list)

    def _affords(self, rule: Assertion, rows: int, is_optional: bool) -> bool:
        """What was only sampled for lack of budget waits for it. Anything else is judged, and counted."""
        slots = self.table.dataset.slots
        size = rows * passes.row_bytes(slots.used_by(*rule.meaning(slots).reads))
        if is_optional and self.budget is not None and self.spent + size > self.budget:
            return False
        self.spent += size
        return True

    def judge(self, rule: Assertion, owed: list[Obligation]) -> None:
        last, is_sampled = self.open.last, {each.promotion: each.kind == SAMPLED for each in owed}
        if last and last.basis == self.open.dataset.fingerprint:  # a failure stands until the rule changes
            owed = [each for each in owed if each.kind != FAILING_ROWS]
        past = retroactive.as_promoted(self.table.record, [each.promotion for each in owed])
        past = [
            old for old in past if self._affords(rule, old.judgement.report.rows["valid"], is_sampled[old.promotion])
        ]
        found = zip(past, retroactive.judge(self.project, self.table, rule, past, with_todays_data=True), strict=True)
        self.verdicts += [(old.judgement, Ruling(each, "advise")) for old, each in found if each.is_conclusive]

    def look_up(self, rule: References, owed: list[Obligation]) -> None:
        table, parent = self.table, self.open.facts.evidence.parents[rule.name]
        served = [
            each.promotion for each in self.open.facts.timeline.serving if each.promotion.judgement in parent.judged
        ]
        if not parent.last_loss or not self._affords(rule, table.row_count(), all(it.kind == SAMPLED for it in owed)):
            return
        try:
            orphans = dict(self._orphans(rule, served))
        except Undecided:
            return
        before = {each.key: each for each in self.open.facts.evidence.findings}
        doubted = {each.promotion.id for each in owed if each.kind not in (UNCHECKED, FAILING_ROWS)}
        for old in retroactive.as_promoted(table.record, served):
            rows, report = orphans.get(old.promotion.id, pl.Series(dtype=pl.Int64)), old.judgement.report
            self.findings.append(found := finding_of(old.promotion.arrival, FAILING_ROWS, rows, rule.version))
            # Most versions pass each time, and need no new verdict.
            if old.promotion.id in doubted or found.rows != before.get(found.key, replace(found, rows=0)).rows:
                plan = compile_plan(table.dataset.slots, [rule], old.version.arrived_at)
                failing = replace(plan, place_of=report.place_of if report.files else None).located(tally(rows))
                outcome = ("fail", f"fails on {failing}") if found.rows else ("pass", "no row fails")
                verdict = plan.verdict(rule.name, *outcome, str(found.rows))  # type: ignore[arg-type]
                self.verdicts.append((old.judgement, Ruling(verdict, "advise")))
        self.parents[rule.version] = parent.record, self.open.as_of

    def _orphans(self, rule: References, served: list[StoredDecision]) -> Iterator[tuple[int, pl.Series]]:
        """The numbers of the rows that the parent has no match for, by promotion."""
        table, slots, project = self.table, self.table.dataset.slots, self.project
        meaning, theirs = rule.meaning(slots), project.table(rule.parent)
        if (rows := table.rows_of(served)) is None:
            yield from self._in_a_watched_table(rule, served)
            return
        used, numbers = slots.used_by(*meaning.reads), defaultdict[int, list[pl.Series]](list)
        if theirs.record.decisions.last_promotion():
            parent = parent_of(meaning, StoredPriorData(project, table))
        else:
            parent = Parent(theirs.dataset.slots, replace(theirs.rows(), files=[]))
        size = (table.row_count() + theirs.row_count()) * passes.row_bytes(used)
        with project.compute() as compute, compute.open(compute.engine_for(size)) as engine:
            own = engine.table(replace(rows.reading(used, numbered=True), number=VERSION))
            failing = across_versions.orphans(own, parent.known(engine, meaning), meaning).only(VERSION, ROW)
            for batch in failing.each_batch(pl.DataFrame.clone):
                for (id,), part in batch.group_by(VERSION.value):
                    numbers[id].append(part[ROW.value].fill_null(0))
        yield from ((id, pl.concat(parts)) for id, parts in numbers.items())

    def _in_a_watched_table(self, rule: References, served: list[StoredDecision]) -> Iterator[tuple[int, pl.Series]]:
        """Its rows have no numbers that last, so they are only counted."""
        past = retroactive.as_promoted(self.table.record, self.table.with_rows(served))
        for old, verdict in zip(past, retroactive.judge(self.project, self.table, rule, past, True), strict=True):
            if not verdict.is_conclusive:
                raise Undecided(verdict.detail)
            yield old.promotion.id, pl.int_range(1, int(verdict.measured or 0) + 1, eager=True)
