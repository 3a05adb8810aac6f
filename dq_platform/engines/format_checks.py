"""The `satisfies` primitive: one of the model's Python checks over a batch of text."""

from collections.abc import Callable

import polars as pl
import pyarrow as pa

from dq_platform.expressions.formats import CHECKS


def applied(name: str, text: pl.Series) -> pl.Series:
    """Whether each text passes the named check, which runs once for each distinct value."""
    distinct = text.drop_nulls().unique()
    failing = distinct.filter(~pl.Series(map(CHECKS[name], distinct.to_list()), dtype=pl.Boolean))
    return ~text.is_in(failing.implode())


def over_arrow() -> dict[str, Callable[[pa.Array], pa.Array]]:
    """The checks as functions over Arrow arrays, by the name that SQL calls each."""

    def function(name: str) -> Callable[[pa.Array], pa.Array]:
        def check(text: pa.Array) -> pa.Array:
            return applied(name, pl.Series(text)).to_arrow()

        return check

    return {f"dq_is_{name}": function(name) for name in CHECKS}
