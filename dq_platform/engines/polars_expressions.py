"""The tree's primitives in Polars."""

import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial

import polars as pl

from dq_platform.engines import fixed_patterns, format_checks
from dq_platform.expressions import types
from dq_platform.expressions.operators import MICROS_A_DAY
from dq_platform.expressions.tree import Expr
from dq_platform.expressions.types import MAX_PRECISION
from dq_platform.lake.schemas import dtype

_SAME_FOR_EVERY_TYPE: dict[str, Callable[..., pl.Expr]] = {
    "and": pl.all_horizontal,
    "or": pl.any_horizontal,
    "not": operator.invert,
    "is_null": pl.Expr.is_null,
    "is_nan": pl.Expr.is_nan,
    "if": lambda condition, then, otherwise: pl.when(condition).then(then).otherwise(otherwise),
    "coalesce": pl.coalesce,
    "same": pl.Expr.eq_missing,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "finite": lambda value: pl.when(value.is_finite()).then(value),
    "upper": lambda text: text.str.to_uppercase(),
    "lower": lambda text: text.str.to_lowercase(),
    "trim": lambda text: text.str.strip_chars(" \t\r\n"),
    "concat": operator.add,
    "date_of": lambda moment: (moment.to_physical() // MICROS_A_DAY).cast(pl.Int32).cast(pl.Date),
    "min": pl.Expr.min,
    "max": pl.Expr.max,
    "stddev": pl.Expr.std,
    "previous": pl.Expr.shift,
    "first": pl.Expr.first,
    "highest_before": lambda value: value.cum_max().forward_fill().shift(),
    "running_total": pl.Expr.cum_sum,
    "group_total": pl.Expr.sum,
}
# Polars picks its own result type for these.
_CAST_AFTER: dict[str, Callable[..., pl.Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "divide": operator.truediv,
    "negate": operator.neg,
    "abs": pl.Expr.abs,
    "floor": pl.Expr.floor,
    "length": lambda text: text.str.len_chars(),
    "year": lambda day: day.dt.year(),
    "month": lambda day: day.dt.month(),
    "day": lambda day: day.dt.day(),
    "hour": lambda moment: moment.dt.hour(),
    "days": pl.Expr.to_physical,
    "micros": pl.Expr.to_physical,
    "from_micros": lambda micros: micros,
    "sum": pl.Expr.sum,
    "count_distinct": lambda value: value.drop_nulls().n_unique(),
}


def _by_value(condition: Expr, value: Expr) -> pl.Expr:
    holds = to_polars(condition.replacing({value: Expr("column", value.type, value="value")}))

    def tried(values: pl.Series) -> pl.Series:
        return values.is_in(values.unique().to_frame("value").filter(holds).to_series().implode())

    return to_polars(value).map_batches(tried, pl.Boolean, is_elementwise=True)


def to_polars(node: Expr) -> pl.Expr:
    """Translates an expression tree into a Polars expression."""
    op, kind = node.op, dtype(node.type)
    if op == "checked":
        return to_polars(node.args[0])
    if op == "by_value":
        return _by_value(*node.args)
    args = [to_polars(arg) for arg in node.args]
    if op in _SAME_FOR_EVERY_TYPE:
        return _SAME_FOR_EVERY_TYPE[op](*args)
    if op in _CAST_AFTER:
        return _CAST_AFTER[op](*args).cast(kind, strict=False)
    match op:
        case "column":
            return pl.col(node.value)
        case "literal":
            return pl.lit(node.value).cast(kind) if isinstance(node.value, Decimal) else pl.lit(node.value, kind)
        case "in":
            return args[0].is_in(pl.lit(pl.Series(node.value, dtype=dtype(node.args[0].type))).implode())
        case "matches" if places := fixed_patterns.places_of(node.value):
            return args[0].map_batches(lambda text: fixed_patterns.matches(text, places), kind, is_elementwise=True)
        case "matches":
            return args[0].str.contains(rf"\A(?:{node.value})\z")
        case "satisfies":
            return args[0].map_batches(partial(format_checks.applied, node.value), kind, is_elementwise=True)
        case "in_zone":
            return args[0].dt.convert_time_zone(node.value).dt.replace_time_zone("UTC")
        case "substring":
            return args[0].str.slice(node.value[0] - 1, node.value[1])
        case "count":
            # A constant has one value, not one for each row.
            counted = args[0].count() if any(node.columns()) else pl.len() * args[0].count()
            return counted.cast(kind)
        case "cast" if node.args[0].type == types.STRING and node.type == types.DATE:
            return args[0].str.to_date("%Y-%m-%d", strict=False)
        case "cast":
            return args[0].cast(kind, strict=False)
        case "round":
            return args[0].round(node.value, mode="half_away_from_zero").cast(kind, strict=False)
        case "multiply" if node.type.kind == "decimal":
            # Polars keeps only the larger scale of the two factors.
            left, right = (factor.cast(pl.Decimal(MAX_PRECISION, node.type.scale), strict=False) for factor in args)
            return (left * right).cast(kind, strict=False)
        case "multiply":
            return args[0] * args[1]
        case "remainder":
            size = args[0].abs() % args[1].abs()
            return pl.when(args[0] < 0).then(-size).otherwise(size).cast(kind)
        case "quotient":
            dividend, divisor = (side.to_physical() for side in args)
            units = (dividend.abs() // divisor.abs()).cast(pl.Decimal(MAX_PRECISION, 0))
            whole, part = units // 10**node.type.scale, units % 10**node.type.scale
            size = whole.cast(kind) + part.cast(kind) * pl.lit(Decimal(1).scaleb(-node.type.scale))
            return pl.when((dividend < 0) != (divisor < 0)).then(-size).otherwise(size).cast(kind)
    raise NotImplementedError(op)


def sorts_after(ones: Iterable[pl.Expr], others: Iterable[pl.Expr], if_equal: bool) -> pl.Expr:
    """Whether some values, taken in turn, come after the others. It is null where a missing one would decide."""
    is_after = pl.lit(if_equal)
    for one, other in reversed(list(zip(ones, others, strict=True))):
        is_after = (one > other) | ((one == other) & is_after)
    return is_after
