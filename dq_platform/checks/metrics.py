"""How each metric is put together from what an engine can aggregate."""

from dataclasses import dataclass

from dq_platform.engines.base import Frame
from dq_platform.expressions import operators, tree, types
from dq_platform.expressions.operators import arithmetic, compare
from dq_platform.expressions.tree import Expr, count_if, literal
from dq_platform.expressions.types import FLOAT, INTEGER
from dq_platform.limits import SUMMABLE_DIGITS
from dq_platform.model.assertions.aggregates import Measurement

_LARGEST_TO_SQUARE = 1e140

_VALUE_ROWS, _SCOPE_ROWS = tree.column("value_rows", INTEGER), tree.column("scope_rows", INTEGER)
_UP_TO, _IN_GROUP = tree.column("up_to", INTEGER), tree.column("in_group", INTEGER)


def some(count: Expr) -> Expr:
    """The condition that a count is above zero."""
    return tree.test("gt", count, literal(0))


def summable(value: Expr) -> Expr:
    """The value in a type that can be summed without overflow. It is null where an exact value is too large to add."""
    if not value.type.is_exact:
        return value
    digits = max(value.type.scale, min(value.type.precision, SUMMABLE_DIGITS))
    narrow = types.decimal(digits, value.type.scale)
    return value if narrow == value.type else Expr("cast", narrow, (value,))


@dataclass(frozen=True)
class Recipe:
    """How one metric is computed from the aggregates in `parts`.

    All but `parts` are expressions over the parts, for one group.
    """

    parts: dict[Expr, Expr]
    rows: Expr
    amount: Expr
    out_of: Expr | None
    """The metric is `amount` divided by this. Bounds are multiplied by it instead, which keeps them exact."""
    is_measured: Expr
    has_nan: Expr
    too_large: Expr


def _ranked_value(rule: Measurement) -> Expr:
    return tree.column("ranked", rule.value.type)


def ranked(rows: Frame, keys: list[Expr], rule: Measurement) -> Frame:
    """Reduces rows to one for each distinct value, with how many values reach up to it.

    Quantiles are taken of this, because unlike a list of values it can spill.
    """
    value = _ranked_value(rule)
    counted = rows.derive({value: rule.value.only_if(rule.where)}).group(
        [*keys, value],
        {_VALUE_ROWS: count_if(rule.value.only_if(rule.where).is_set()), _SCOPE_ROWS: count_if(rule.where)},
    )
    totals = {
        _UP_TO: Expr("running_total", INTEGER, (_VALUE_ROWS,)),
        _IN_GROUP: Expr("group_total", INTEGER, (_VALUE_ROWS,)),
    }
    return counted.window(keys, [(value, False)], totals)


def recipe_for(rule: Measurement, number: int) -> Recipe:
    """Builds the recipe for a rule's metric.

    A quantile is taken of `ranked` rows. `number` keeps the parts of fused rules apart.
    """
    parts: dict[Expr, Expr] = {}

    def part(aggregate: Expr) -> Expr:
        field = tree.column(f"part_{number}_{len(parts)}", aggregate.type)
        parts[field] = aggregate
        return field

    is_ranked = rule.quantile is not None
    value = _ranked_value(rule) if is_ranked else rule.value.only_if(rule.where)
    rows = part(tree.largest(_SCOPE_ROWS) if is_ranked else count_if(rule.where))
    values = tree.first_of(part(tree.largest(_IN_GROUP)), literal(0)) if is_ranked else part(count_if(value.is_set()))

    def counting(amount: Expr, out_of: Expr | None = None) -> Recipe:
        return Recipe(parts, rows, amount, out_of, some(out_of) if out_of else tree.TRUE, tree.FALSE, tree.FALSE)

    match rule.metric:
        case "count":
            return counting(rows)
        case "null_share":
            return counting(part(count_if(rule.where & value.is_null())), rows)
        case "distinct_count" | "distinct_share":
            unsigned = Expr("add", FLOAT, (value, literal(0.0))) if value.type == FLOAT else value  # -0.0 is 0.0
            distinct = part(Expr("count_distinct", INTEGER, (unsigned,)))
            return counting(distinct, values if rule.metric == "distinct_share" else None)

    has_nan = some(part(count_if(tree.test("is_nan", value)))) if value.type == FLOAT else tree.FALSE
    usable, is_measured = value, some(values)
    if rule.quantile is not None:
        position = arithmetic("multiply", literal(rule.quantile), arithmetic("subtract", _IN_GROUP, literal(1)))
        below = operators.floor(position)
        low, high = (
            part(tree.smallest(value.only_if(compare("gt", _UP_TO, rank))))
            for rank in (below, operators.negate(operators.floor(operators.negate(position))))
        )
        past = operators.convert(arithmetic("subtract", position, below), types.decimal(7, 6))
        step = arithmetic("multiply", part(tree.largest(past)), arithmetic("subtract", high, low))
        amount = tree.choose(tree.test("eq", low, high), *operators.unify([low, arithmetic("add", low, step)]))
    elif rule.metric == "stddev":
        usable = operators.convert(value, FLOAT)
        usable = usable.only_if(tree.test("lt", Expr("abs", FLOAT, (usable,)), literal(_LARGEST_TO_SQUARE)))
        is_constant = tree.test("eq", part(tree.smallest(usable)), part(tree.largest(usable)))
        amount = tree.choose(is_constant, literal(0.0), part(Expr("stddev", FLOAT, (usable,))))
        is_measured = tree.test("gt", values, literal(1))
    elif rule.metric in ("sum", "mean"):
        usable = summable(value)
        amount = part(tree.total(usable))
    else:
        amount = part(Expr(rule.metric, value.type, (value,)))
    too_large = tree.FALSE if usable == value else some(part(count_if(value.is_set() & usable.is_null())))
    return Recipe(parts, rows, amount, values if rule.metric == "mean" else None, is_measured, has_nan, too_large)
