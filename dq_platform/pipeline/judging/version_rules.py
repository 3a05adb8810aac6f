"""Runs the scans for rules on a whole version, giving each what it needs from the lake and the record."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from dq_platform.checks import isolation, passes
from dq_platform.checks.measurements import measure
from dq_platform.checks.own_model import judge_with_model
from dq_platform.checks.passes import Pass
from dq_platform.checks.plan import Plan
from dq_platform.checks.reconciling import Side, reconcile
from dq_platform.checks.succession import judge_order
from dq_platform.engines.base import Engine, Frame
from dq_platform.expressions import tree
from dq_platform.lake.location import Location
from dq_platform.model.assertions.base import Meaning
from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.assertions.outside import Balance, Pandera, Reconciles
from dq_platform.model.columns import ROW
from dq_platform.model.records import Verdict
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import freshness, precedent
from dq_platform.pipeline.judging.delivery import Delivery
from dq_platform.pipeline.judging.precedent import Past


@dataclass(frozen=True)
class VersionScans:
    context: Context
    delivery: Delivery
    past: Past
    plan: Plan
    engine: Engine
    valid: Callable[[], Frame]
    every: Callable[[], Frame]
    """With the rows that were set aside."""
    valid_rows: int
    conventions: dict[str, dict[str, str]]
    scratch: Location

    @cached_property
    def _valid(self) -> Frame:
        return self.valid()

    def verdicts(self, each: Pass, share: float) -> list[Verdict]:
        if not share:
            return [
                self.plan.verdict(name, "degraded", passes.out_of_budget(0), fraction=0) for name in each.assertions
            ]
        return isolation.verdicts_of(self.engine, self.plan, each.assertions, partial(self._judge, each.kind, share))

    def _judge(self, kind: str, share: float, names: Sequence[str]) -> list[Verdict]:
        plan, slots = self.plan, self.context.dataset.slots
        meanings: Mapping[str, Any] = {name: plan.meanings[name] for name in names}
        rule, meaning = plan.rules[names[0]], meanings[names[0]]
        if isinstance(rule, Reconciles):
            return [self._reconcile(rule, meaning)]
        if isinstance(rule, Pandera):
            root = self.context.project.root
            return [judge_with_model(plan, rule, self._valid, self.valid_rows, slots, root, self.scratch)]
        if isinstance(rule, Freshness):
            field = tree.column("newest", meaning.value.type)
            newest = self._valid.summary({field: tree.largest(meaning.value)})[field]
            return [freshness.on_arrival(self.context, rule, self.delivery, newest, self.past.before)]
        if kind == passes.ORDER:
            return judge_order(self._with_served(*meanings.values()), plan, meanings)
        return measure(self._valid.where(passes.sample(share)) if share < 1 else self._valid, plan, meanings, share)

    def _with_served(self, *meanings: Meaning) -> Frame:
        silver = self.past.history.silver
        used = self.context.dataset.slots.used_by(*(part for meaning in meanings for part in meaning.reads))
        own = self._valid.only(ROW, *(slot.value for slot in used))
        if not (silver.files and meanings[0].reads_silver):
            return own
        return own.union(precedent.served_rows(self.engine, silver, *meanings))

    def _reconcile(self, rule: Reconciles, balance: Balance) -> Verdict:
        from dq_platform.pipeline.judging.counterparts import Counterparts  # brings DuckDB and sqlglot

        others = Counterparts(
            self.context, self.delivery, self.engine, self.scratch, self.conventions, self.past.before
        )
        theirs, is_private = others.side(rule, balance.ours)
        ours = Side(self.every() if balance.extent == "file" else self._with_served(balance), balance.ours)
        return reconcile(self.plan, rule.name, balance, ours, theirs, is_private or rule.name in self.plan.private)
