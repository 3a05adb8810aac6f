"""Rules on a whole version. All that share a grouping share one scan, and groups never leave the engine."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Context, Decimal
from typing import Any

from dq_platform.engines.base import Frame
from dq_platform.evaluation.plan import Plan
from dq_platform.model import types
from dq_platform.model.assertions import Measurement, within
from dq_platform.model.expressions import operators, tree
from dq_platform.model.expressions.tree import Expr
from dq_platform.model.records import Outcome, Verdict
from dq_platform.model.types import FLOAT, INTEGER

# Leaves room to add a hundred billion values without overflow.
_SUMMABLE_DIGITS = 27
# The order of additions moves a float sum in its last digits, and that must not move a verdict.
_FLOAT_SLACK = 1e-12


def judge_version(valid: Frame, plan: Plan) -> list[Verdict]:
    verdicts = []
    for grouping in dict.fromkeys(measurement.group_by for measurement in plan.measurements.values()):
        gauges = [
            _Gauge(name, m, number)
            for number, (name, m) in enumerate(plan.measurements.items())
            if m.group_by == grouping
        ]
        keys = {tree.column(f"group_{n}", part.type): part for n, part in enumerate(grouping)}
        groups = valid.derive(keys).group(list(keys), dict(pair for gauge in gauges for pair in gauge.per_group()))
        found = groups.summary(dict(pair for gauge in gauges for pair in gauge.overall()))
        verdicts += [gauge.verdict(found, plan) for gauge in gauges]
    return verdicts


def judge_row_count(name: str, version: str, rule: Measurement, rows: int) -> Verdict:
    """From a count that is known without a scan."""
    holds = (not rule.least or rows >= rule.least.value) and (not rule.most or rows <= rule.most.value)
    return Verdict(name, version, "pass" if holds else "fail", f"the row count is {rows}; {_expected(rule)}", str(rows))


def _expected(rule: Measurement) -> str:
    bounds = (("at least", rule.least), ("at most", rule.most))
    return "expected " + " and ".join(f"{word} {_shown(bound.value)}" for word, bound in bounds if bound)


@dataclass(frozen=True)
class _Gauge:
    name: str
    rule: Measurement
    number: int

    def field(self, name: str, type: types.Type = INTEGER) -> Expr:
        return tree.column(f"{name}_{self.number}", type)

    @property
    def adds(self) -> bool:
        return self.rule.metric in ("sum", "mean")

    @property
    def total(self) -> Expr:
        kind = INTEGER if self.rule.metric == "count" else self.rule.value.type
        return self.field(
            "total", types.decimal(types.MAX_PRECISION, kind.scale) if self.adds and kind.is_exact else kind
        )

    def per_group(self) -> Iterator[tuple[Expr, Expr]]:
        rule = self.rule
        value, unusable = rule.value.only_if(rule.where), tree.FALSE
        yield self.field("rows"), tree.count_if(rule.where)
        yield self.field("values"), tree.count_if(value.is_set())
        if value.type == FLOAT:
            unusable = tree.test("is_nan", value)
        elif self.adds and value.type.precision > _SUMMABLE_DIGITS:
            narrow = Expr("cast", types.decimal(max(_SUMMABLE_DIGITS, value.type.scale), value.type.scale), (value,))
            value, unusable = narrow, value.is_set() & narrow.is_null()
        elif self.adds and value.type == INTEGER:
            value = operators.convert(value, types.decimal(INTEGER.precision, 0))
        yield self.field("unusable"), tree.count_if(unusable)
        if rule.metric == "count":
            yield self.total, tree.count_if(rule.where)
        else:
            yield self.total, Expr("sum" if self.adds else rule.metric, self.total.type, (value,))

    def overall(self) -> Iterator[tuple[Expr, Expr]]:
        def some(name: str) -> Expr:
            return tree.test("gt", self.field(name), tree.literal(0))

        counts, is_float = self.rule.metric == "count", self.total.type == FLOAT
        exists = some("rows") if self.rule.group_by and not counts else tree.TRUE
        holds = within(self.total, self._bound(self.rule.least, -1), self._bound(self.rule.most, 1))
        measured = tree.TRUE if counts else some("values") & ~some("unusable")
        if is_float:  # NaN fails every bound
            fails, is_open = some("unusable") | (measured & tree.violated(holds)), ~some("values")
        else:
            fails, is_open = measured & (~holds).is_true(), ~measured | holds.is_null()
        yield self.field("groups"), tree.count_if(exists)
        yield self.field("failing"), tree.count_if(exists & fails)
        yield self.field("open"), tree.count_if(exists & is_open)
        for field in (self.total, self.field("values"), self.field("unusable")):
            yield self.field(f"top_{field.value}", field.type), tree.largest(field)

    def _bound(self, bound: Expr | None, outwards: int) -> Expr | None:
        if bound and self.adds and bound.type == FLOAT:
            bound = tree.literal(bound.value + outwards * abs(bound.value) * _FLOAT_SLACK)
        if bound and self.rule.metric == "mean":
            # Comparing the sum keeps the mean exact.
            count = operators.convert(self.field("values"), types.decimal(12, 0))
            return operators.arithmetic("multiply", bound, count)
        return bound

    def verdict(self, found: dict[Expr, Any], plan: Plan) -> Verdict:
        rule = self.rule
        groups, failing, undecided = (found[self.field(name)] for name in ("groups", "failing", "open"))
        total, values, unusable = (
            found[self.field(f"top_{field.value}", field.type)]
            for field in (self.total, self.field("values"), self.field("unusable"))
        )
        outcome: Outcome = "fail" if failing else "unknown" if undecided or not groups else "pass"
        what = "row count" if rule.metric == "count" else rule.metric
        expected, measured = _expected(rule), None
        if outcome == "unknown":
            detail = (
                "the values are too large to add exactly" if unusable else f"there are no values to take the {what} of"
            )
        elif rule.group_by:
            measured = str(failing)
            detail = f"the {what} is out of bounds in {failing:,} of {groups:,} groups; {expected}"
        elif self.name in plan.private:
            detail = f"the {what} of a pii column is not shown; {expected}"
        else:
            measured = "NaN" if unusable else _shown(_mean(total, values) if rule.metric == "mean" else total)
            detail = f"the {what} is {measured}; {expected}"
        return Verdict(self.name, plan.versions[self.name], outcome, detail, measured)


def _mean(total: Decimal | float, values: int) -> Decimal | float:
    if isinstance(total, float):
        return total / values
    exact = Context(prec=60)
    return exact.normalize(
        exact.quantize(exact.divide(total, values), Decimal(1).scaleb(int(total.as_tuple().exponent) - 4))
    )


def _shown(value: Any) -> str:
    if isinstance(value, date):
        return value.isoformat()
    return format(value, {float: ".12g", Decimal: "f"}.get(type(value), ""))
