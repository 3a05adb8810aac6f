"""The `reconciles` rule: compares two sides' totals, group by group.

They are added up in one frame, so that nulls form a group on both.
"""

from dataclasses import dataclass
from decimal import Decimal

from dq_platform.checks.measurements import FLOAT_SLACK, group_keys, shown
from dq_platform.checks.metrics import some, summable
from dq_platform.checks.plan import Plan
from dq_platform.engines.base import Frame
from dq_platform.expressions import operators, tree, types
from dq_platform.expressions.operators import absolute, arithmetic
from dq_platform.expressions.tree import Expr, count_if, literal
from dq_platform.model.assertions.aggregates import Measurement
from dq_platform.model.assertions.outside import Balance
from dq_platform.model.errors import Undecided
from dq_platform.model.fields import share_in
from dq_platform.model.records import Verdict

_IS_OURS, _LOST = tree.flag("is_ours"), tree.flag("lost")
_OUR_ROWS, _LOST_ROWS, _GROUPS, _FAILING = (
    tree.column(name, types.INTEGER) for name in ("our_rows", "lost_rows", "groups_found", "failing")
)


@dataclass(frozen=True)
class Side:
    """One side of a reconciliation: its rows, what is added up, and its name in the verdict."""

    rows: Frame
    total: Measurement
    title: str = ""


def reconcile(plan: Plan, name: str, rule: Balance, ours: Side, theirs: Side, is_private: bool) -> Verdict:
    """Gives the verdict on whether the two sides' totals agree within the tolerance in every group."""
    values = operators.unify([ours.total.value, theirs.total.value])
    amount = tree.column("amount", summable(values[0]).type)

    def lined_up(side: Side, value: Expr) -> Frame:
        lost = side.total.value.is_set() & summable(value).is_null()
        own = {amount: summable(value), _IS_OURS: literal(side is ours), _LOST: lost}
        return side.rows.where(side.total.where).select(group_keys(side.total.group_by) | own)

    sums = [tree.total(amount.only_if(side)) for side in (_IS_OURS, ~_IS_OURS)]
    here, there, size = (tree.column(label, sums[0].type) for label in ("here", "there", "magnitude"))
    groups = (
        lined_up(ours, values[0])
        .union(lined_up(theirs, values[1]))
        .group(
            list(group_keys(rule.ours.group_by)),
            {
                here: sums[0],
                there: sums[1],
                _OUR_ROWS: count_if(_IS_OURS),
                _LOST_ROWS: count_if(_LOST),
                size: tree.total(absolute(amount)),
            },
        )
        .derive({side: tree.first_of(side, operators.convert(literal(0), side.type)) for side in (here, there)})
    )
    # One version cannot answer for the groups that others bring.
    groups = groups.where(some(_OUR_ROWS)) if rule.extent == "version" and rule.ours.group_by else groups
    agrees = operators.compare(
        "le", absolute(arithmetic("subtract", here, there)), _allowed(rule.tolerance, there, size)
    )
    found = groups.summary(
        {
            _GROUPS: count_if(tree.TRUE),
            _FAILING: count_if(tree.violated(agrees)),
            _LOST_ROWS: count_if(some(_LOST_ROWS)),
        }
        | {side: tree.largest(side) for side in (here, there)}
    )
    if found[_LOST_ROWS]:
        raise Undecided("the values are too large to add exactly")

    what, failing, measured = "count" if rule.ours.value == literal(1) else "sum", found[_FAILING], None
    if rule.ours.group_by:
        measured = str(failing)
        detail = f"the {what} differs from that of {theirs.title} in {failing:,} of {found[_GROUPS]:,} groups"
    elif is_private:
        detail = f"the sum of a pii column {'differs from' if failing else 'agrees with'} that of {theirs.title}"
    else:
        measured = _shown(found[here], rule.ours.value.type.scale)
        detail = f"the {what} is {measured}, and {theirs.title} has {_shown(found[there], rule.ours.value.type.scale)}"
    detail += f"; they may differ by {rule.tolerance}" if rule.tolerance != "0" else ""
    return plan.verdict(name, "fail" if failing else "pass", detail, measured)


def _allowed(tolerance: str, theirs: Expr, size: Expr) -> Expr:
    """Floats that cancel out leave noise in proportion to their `size`, not to their sum."""
    share = share_in(tolerance)
    fixed = literal(Decimal(tolerance) if share is None else Decimal(0))
    allowed = arithmetic("multiply", literal(share), absolute(theirs)) if share else fixed
    if theirs.type != types.FLOAT:
        return allowed
    return arithmetic(
        "add", allowed, arithmetic("multiply", literal(FLOAT_SLACK["sum"]), tree.first_of(size, literal(0.0)))
    )


def _shown(total: Decimal | float, places: int) -> str:
    """With our side's places, or as many as it needs."""
    if isinstance(total, float):
        return shown(total)
    return f"{total:.{max(places, len(format(total, 'f').partition('.')[2].rstrip('0')))}f}"
