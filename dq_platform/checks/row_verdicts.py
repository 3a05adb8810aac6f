"""Counts of marked rows, which add up across batches, and the verdicts that follow from them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal

import polars as pl

from dq_platform.checks.passes import out_of_budget
from dq_platform.checks.plan import Plan
from dq_platform.engines.base import BatchFrame, Scan
from dq_platform.expressions import tree, types
from dq_platform.model import records
from dq_platform.model.assertions.base import OnRows
from dq_platform.model.columns import ROW, Slots
from dq_platform.model.fields import share_in
from dq_platform.model.records import FIRST_ROWS, Outcome, Tally, Verdict

Tallies = dict[str, Tally]
_CAUSES_SHOWN = 5
_COUNT = tree.column("counted", types.INTEGER)


def tally(row_numbers: pl.Series) -> Tally:
    """Counts rows, and keeps the first few of their numbers."""
    return Tally(len(row_numbers), tuple(row_numbers.sort()[:FIRST_ROWS].to_list()))


def added(parts: Iterable[Mapping[str, Tally]]) -> Tallies:
    """Adds up the tallies of several batches."""
    total: Tallies = {}
    for part in parts:
        for name, count in part.items():
            total[name] = total.get(name, Tally()) + count
    return total


def count_marks(rows: pl.DataFrame, plan: Plan) -> Tallies:
    """Tallies the marked rows, by each mark's field and by assertion."""
    flags = {mark.flag.value: rows[mark.flag.value] for mark in plan.marks}
    for mark in plan.marks:
        key = f"assertion {mark.assertion}"
        flags[key] = flags[key] | flags[mark.flag.value] if key in flags else flags[mark.flag.value]
    return {name: tally(rows[ROW.value].filter(flag)) for name, flag in flags.items() if flag.any()}


def rows_in_scope(scan: Scan, excused: BatchFrame, slots: Slots, rule: OnRows) -> int:
    """Counts the rows that a rule looks at. Re-sent rows, totals and notes are `excused`."""
    return int(scan.rows(without=excused).summary({_COUNT: tree.count_if(rule.scope(slots))})[_COUNT])


def row_verdict(plan: Plan, name: str, failing: Tally, in_scope: Callable[[OnRows], int]) -> Verdict:
    """The verdict of one row rule, given the rows that fail it."""
    rule, allowed, detail = (
        plan.rules.get(name),
        Decimal(0),
        f"fails on {plan.located(failing)}" if failing.rows else "no row fails",
    )
    if failing.rows and isinstance(rule, OnRows) and rule.tolerance:
        share = share_in(rule.tolerance)
        allowed = Decimal(rule.tolerance) if share is None else share * in_scope(rule)
        detail += f"; {rule.tolerance}{'' if share is None else f' ({int(allowed):,})'} may"
    outcome: Outcome = "fail" if failing.rows > allowed else "pass"
    fraction = plan.share if plan.is_sampled(name) else None
    if fraction is not None:
        # A failure in the sample is one in the whole. Nothing else is certain.
        outcome = "fail" if outcome == "fail" else "degraded"
        detail = out_of_budget(fraction) + (f"; on those, {'it ' * bool(failing.rows)}{detail}" if fraction else "")
    return plan.verdict(name, outcome, detail, str(failing.rows), fraction=fraction)


def judge_rows(plan: Plan, tallies: Tallies, in_scope: Callable[[OnRows], int]) -> list[Verdict]:
    """The verdicts of all row rules, and of `columns`."""
    verdicts = [plan.verdict(name, "unknown", why) for name, why in plan.undecidable.items()]
    for name in dict.fromkeys(mark.assertion for mark in plan.marks):
        verdict = row_verdict(plan, name, tallies.get(f"assertion {name}", Tally()), in_scope)
        has_causes = name == records.COLUMNS_CHECK and verdict.outcome == "fail"
        verdicts.append(replace(verdict, detail=_causes(plan, tallies)) if has_causes else verdict)
    return verdicts


def _causes(plan: Plan, tallies: Tallies) -> str:
    causes = [
        f"{' in '.join([mark.code, *mark.columns])} on {plan.located(tallies[mark.flag.value])}"
        for mark in plan.marks
        if mark.assertion == records.COLUMNS_CHECK and mark.flag.value in tallies
    ]
    return "; ".join(causes[:_CAUSES_SHOWN]) + ("; and more" if causes[_CAUSES_SHOWN:] else "")


def failing_columns(plan: Plan, tallies: Tallies) -> dict[str, list[str]]:
    """The columns with cells that are missing or of the wrong type, by error code."""
    found: dict[str, list[str]] = {}
    for mark in plan.marks:
        if mark.assertion == records.COLUMNS_CHECK and mark.flag.value in tallies:
            found.setdefault(mark.code, []).extend(mark.columns)
    return found
