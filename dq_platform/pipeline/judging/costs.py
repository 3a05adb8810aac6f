"""What judging a version scans and costs, and what is left of the dataset's budget."""

from dataclasses import dataclass
from decimal import Decimal
from statistics import median_high
from typing import Any

from dq_platform.checks import passes
from dq_platform.checks.passes import Pass, Sizes
from dq_platform.checks.plan import Plan, compile_plan
from dq_platform.engines.router import engine_for
from dq_platform.model import clock
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.model.errors import UsageError
from dq_platform.model.sources import SourceSettings
from dq_platform.pipeline.context import Context

TERABYTE = 10**12
_EXTRACT_WEIGHT = 10
_RECENT = 15
_USUAL_BYTES_A_SECOND = 250e6
_COMPARABLE_SIZE = 10


def _served_rows(context: Context) -> int:
    if context.dataset.appends:
        return context.files.promoted_rows()
    return sum(report["read"] for report in context.track_record.reports(1))


def beyond_the_version(context: Context, plan: Plan) -> Sizes:
    """What rules read in silver, here and in other datasets."""
    reads_silver = context.dataset.appends and any(meaning.reads_silver for meaning in plan.meanings.values())
    counterparts = {}
    for rule in plan.rules.values():
        if isinstance(rule, Reconciles) and rule.against.dataset:
            other = context.of(rule.against.dataset)
            used = other.dataset.slots.used_by(*rule.their_total(other.dataset.slots).reads)
            counterparts[rule.name] = _served_rows(other) * passes.row_bytes(used)
    return Sizes(0, _served_rows(context) if reads_silver else 0, counterparts)


def engine_name(context: Context, file_bytes: int, scans: list[Pass], beyond: Sizes) -> str:
    """A small file whose rules scan a large table is a large job."""
    largest = max(each.bytes(beyond) for each in scans)
    size, engines = file_bytes + largest, context.project.settings.engines
    # An extract's time goes on the database, so judging it in memory would buy little.
    is_large_extract = (
        isinstance(context.dataset.source, SourceSettings) and size * _EXTRACT_WEIGHT >= engines.polars.up_to
    )
    return context.engine or engine_for(max(size, engines.polars.up_to) if is_large_extract else size, engines)


def allowance(context: Context) -> int | None:
    """In bytes."""
    budget = context.dataset.budget
    if budget is None:
        return None
    whole = budget.scan if budget.cost is None else budget.cost * TERABYTE / context.project.settings.price.per_tb
    spent = context.track_record.spent_since(clock.now() - budget.per) if budget.per else 0
    return max(0, int(whole or 0) - spent)


def shares_for(context: Context, version: str, scans: list[Pass], sizes: Sizes) -> dict[Pass, float]:
    """Tier 1 cannot serve a sample. If each retry took another, the budget would never build up for the whole."""
    left = allowance(context)
    shares = passes.afforded(scans, sizes, left)
    waits = left and context.dataset.tier == 1 and min(shares.values()) < 1 and context.ledger.verdicts(version)
    return passes.afforded(scans, sizes, 0) if waits else shares


@dataclass(frozen=True)
class Estimate:
    dataset: str
    rows: int
    engine: str
    scans: list[dict[str, Any]]
    bytes: int
    seconds: float
    timed_by: str
    cost: Decimal
    currency: str
    budget_left: int | None


def estimate(context: Context, rows: int | None) -> Estimate:
    """For a version of this many rows; by default, as many as recent ones had."""
    dataset, price, recent = context.dataset, context.project.settings.price, context.track_record.reports(_RECENT)
    if rows is None and not recent:
        raise UsageError(f"{dataset.name} has no promoted version to take the size from. Give one with --rows.")
    rows = median_high(report["read"] for report in recent) if rows is None else rows
    plan = compile_plan(dataset.slots, dataset.assertions, clock.now())
    scans, beyond, left = passes.passes_of(plan, dataset.slots), beyond_the_version(context, plan), allowance(context)
    sizes = Sizes(rows, beyond.served_rows, beyond.counterparts)
    shares = passes.afforded(scans, sizes, left)
    scanned = passes.scanned(shares, sizes)
    total = sum(scanned.values())
    # A small version's time is mostly fixed cost, so only those of a like size tell the speed.
    alike = [
        r for r in recent if r.get("seconds") and total / _COMPARABLE_SIZE <= r["scanned"] <= total * _COMPARABLE_SIZE
    ]
    speed = (
        sum(r["scanned"] for r in alike) / sum(r["seconds"] for r in alike)
        if alike and total
        else _USUAL_BYTES_A_SECOND
    )

    def priced(size: int) -> dict[str, Any]:
        return {"bytes": size, "seconds": round(size / speed, 3), "cost": size * price.per_tb / TERABYTE}

    return Estimate(
        dataset=dataset.name,
        rows=rows,
        engine=engine_name(context, scans[0].bytes(sizes), scans, beyond),
        scans=[
            {"scan": each.kind, "assertions": each.assertions, "columns": [slot.name for slot in each.columns]}
            | {"reads_silver": each.reads_silver and dataset.appends, "fraction": shares[each], **priced(size)}
            for each, size in scanned.items()
        ],
        timed_by=f"{len(alike)} of the dataset's own versions" if alike else "a usual speed on two cores",
        currency=price.currency,
        budget_left=left,
        **priced(total),
    )
