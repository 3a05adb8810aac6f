"""Counts of marked rows, which add up across batches, and the verdicts that follow from them."""

from collections.abc import Iterable, Mapping

import polars as pl

from dq_platform.evaluation.plan import Plan
from dq_platform.model import records
from dq_platform.model.columns import ROW
from dq_platform.model.records import FIRST_ROWS, Tally, Verdict

Tallies = dict[str, Tally]
_CAUSES_SHOWN = 5


def tally(row_numbers: pl.Series) -> Tally:
    return Tally(len(row_numbers), tuple(sorted(row_numbers.bottom_k(FIRST_ROWS))))


def added(parts: Iterable[Mapping[str, Tally]]) -> Tallies:
    total: Tallies = {}
    for part in parts:
        for name, count in part.items():
            total[name] = total.get(name, Tally()) + count
    return total


def count_marks(rows: pl.DataFrame, plan: Plan) -> Tallies:
    """By each mark's field, and by assertion."""
    flags = {mark.flag.value: rows[mark.flag.value] for mark in plan.marks}
    for mark in plan.marks:
        key = f"assertion {mark.assertion}"
        flags[key] = flags[key] | flags[mark.flag.value] if key in flags else flags[mark.flag.value]
    return {name: tally(rows[ROW.value].filter(flag)) for name, flag in flags.items() if flag.any()}


def judge_rows(plan: Plan, tallies: Tallies) -> list[Verdict]:
    verdicts = [Verdict(name, plan.versions[name], "unknown", why) for name, why in plan.undecidable.items()]
    for name in dict.fromkeys(mark.assertion for mark in plan.marks):
        failing = tallies.get(f"assertion {name}")
        detail = f"fails on {failing}" if failing else "no row fails"
        if failing and name == records.COLUMNS_CHECK:
            causes = [
                f"{' in '.join([mark.code, *mark.columns])} on {tallies[mark.flag.value]}"
                for mark in plan.marks
                if mark.assertion == name and mark.flag.value in tallies
            ]
            detail = "; ".join(causes[:_CAUSES_SHOWN]) + ("; and more" if causes[_CAUSES_SHOWN:] else "")
        verdicts.append(
            Verdict(
                name, plan.versions[name], "fail" if failing else "pass", detail, str(failing.rows if failing else 0)
            )
        )
    return verdicts


def failing_columns(plan: Plan, tallies: Tallies) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for mark in plan.marks:
        if mark.assertion == records.COLUMNS_CHECK and mark.flag.value in tallies:
            found.setdefault(mark.code, []).extend(mark.columns)
    return found
