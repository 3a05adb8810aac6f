"""Which scans a plan needs, which assertions share each, and how far a budget reaches."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from dq_platform.checks.plan import Plan
from dq_platform.expressions import tree
from dq_platform.expressions.tree import Expr
from dq_platform.model.assertions.aggregates import Measurement
from dq_platform.model.assertions.base import Meaning
from dq_platform.model.assertions.deliveries import Newest
from dq_platform.model.assertions.identity import Reference, Uniqueness
from dq_platform.model.assertions.order import Succession
from dq_platform.model.assertions.outside import Balance, OwnModel
from dq_platform.model.assertions.values import RowTest
from dq_platform.model.columns import ROW, Slot, Slots
from dq_platform.model.records import COLUMNS_CHECK

READ, ROWS, AGGREGATE, QUANTILE, ORDER = "read", "rows", "aggregate", "quantile", "order"
RECONCILE, PANDERA, FRESHNESS, NO_SCAN = "reconcile", "pandera", "freshness", "no scan"
_KINDS = (READ, ROWS, AGGREGATE, QUANTILE, ORDER, RECONCILE, PANDERA, FRESHNESS, NO_SCAN)
# A sample says nothing about gaps or totals, or about code that we cannot see into.
_CAN_SAMPLE = (ROWS, AGGREGATE, QUANTILE)

_BYTES = {"string": 20, "decimal": 16, "date": 4, "boolean": 1}
_PRIME, _GOLDEN_STEP = 1_000_003, 618_036


def row_bytes(columns: Sequence[Slot]) -> int:
    """An estimate of the bytes that one row takes in these columns."""
    return sum(_BYTES.get(slot.spec.type.kind, 8) for slot in columns) or 1


@dataclass(frozen=True)
class Sizes:
    """How much data there is to scan, in the version and in what it is compared with."""

    rows: int
    served_rows: int = 0
    targets: Mapping[str, int] = field(default_factory=dict)
    """By assertion, the bytes that it scans in another dataset."""


@dataclass(frozen=True, eq=False)
class Pass:
    """One scan, with the assertions that share it and the columns that it reads."""

    kind: str
    assertions: tuple[str, ...]
    columns: tuple[Slot, ...]
    reads_silver: bool

    @property
    def is_budgeted(self) -> bool:
        """Whether the budget can cut this scan short.

        Every row is read, typed and checked for duplicates, whatever the budget.
        """
        return self.kind not in (READ, FRESHNESS, NO_SCAN)

    def bytes(self, sizes: Sizes) -> int:
        """An estimate of the bytes that the whole scan reads."""
        rows = 0 if self.kind == NO_SCAN else sizes.rows + self.reads_silver * sizes.served_rows
        return rows * row_bytes(self.columns) + sum(sizes.targets.get(name, 0) for name in self.assertions)


def is_plain_count(meaning: Meaning) -> bool:
    """Whether a rule asks only for the number of all rows, which needs no scan."""
    return isinstance(meaning, Measurement) and (meaning.metric, meaning.where, meaning.group_by) == (
        "count",
        tree.TRUE,
        (),
    )


def _shared(name: str, meaning: Meaning) -> tuple[str, Hashable]:
    """The kind of scan, and what assertions must have in common to be fused in one."""
    match meaning:
        case Uniqueness():
            return READ, None
        case RowTest() | Reference():
            return ROWS, None
        case Measurement(quantile=None) if not is_plain_count(meaning):
            return AGGREGATE, meaning.group_by
        case Measurement() if not is_plain_count(meaning):
            return QUANTILE, meaning.reads
        case Succession():
            return ORDER, (meaning.where, meaning.group_by, meaning.order_by, meaning.across_versions)
        case Newest():
            return FRESHNESS, name
        case Balance() | OwnModel():
            return RECONCILE if isinstance(meaning, Balance) else PANDERA, name
    return NO_SCAN, None


def passes_of(plan: Plan, slots: Slots) -> list[Pass]:
    """Groups a plan's assertions into the scans that they can share, in the order in which the budget is spent."""
    fused: dict[tuple[str, Hashable], list[str]] = {(READ, None): []}
    for name, meaning in plan.meanings.items():
        fused.setdefault(_shared(name, meaning), []).append(name)
    found = []
    for (kind, _), names in fused.items():
        meanings = [plan.meanings[name] for name in names]
        used = slots.used_by(*(part for meaning in meanings for part in meaning.reads))
        names, used = ([COLUMNS_CHECK, *names], list(slots)) if kind == READ else (names, used)
        found.append(Pass(kind, tuple(names), tuple(used), any(meaning.reads_silver for meaning in meanings)))
    return sorted(found, key=lambda each: _KINDS.index(each.kind))


def afforded(passes: Sequence[Pass], sizes: Sizes, allowance: int | None) -> dict[Pass, float]:
    """The share of the rows that each scan gets, first come first served."""
    shares = {}
    for each in passes:
        needed = each.bytes(sizes)
        if allowance is None or not each.is_budgeted or needed <= allowance:
            shares[each] = 1.0
        else:
            shares[each] = allowance * 10_000 // needed / 10_000 if each.kind in _CAN_SAMPLE else 0.0
        if allowance is not None and each.is_budgeted:
            allowance -= int(needed * shares[each])
    return shares


def scanned(shares: Mapping[Pass, float], sizes: Sizes) -> dict[Pass, int]:
    """An estimate of the bytes that each scan reads, given its share of the rows."""
    return {each: int(each.bytes(sizes) * share) for each, share in shares.items()}


def sample(share: float) -> Expr:
    """The condition that picks this share of the rows.

    They are the same on every engine, spread evenly and in step with no pattern of the data.
    """

    def raw(op: str, left: Expr, right: int) -> Expr:
        return Expr(op, ROW.type, (left, tree.literal(right)))

    scattered = raw("remainder", raw("multiply", raw("remainder", ROW, _PRIME), _GOLDEN_STEP), _PRIME)
    return tree.test("lt", scattered, tree.literal(int(share * _PRIME)))


def out_of_budget(share: float) -> str:
    """Says, for a verdict, how much of the data the budget covered."""
    return f"the budget reached to {100 * share:.4g}% of the rows" if share else "the budget has run out"
