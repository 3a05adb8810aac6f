"""Which rows win when several share a key or a unique value."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from dq_platform.engines.base import BatchFrame
from dq_platform.expressions import tree
from dq_platform.expressions.tree import Expr
from dq_platform.model.columns import ROW

_EARLIEST = tree.column("earliest", ROW.type)
_FEW_TO_WALK = 100  # one by one, so few take less time than the joins need to start


def first_come_first_served(rows: BatchFrame, identities: Sequence[Sequence[Expr]]) -> BatchFrame:
    """The numbers of the rows that share none of `identities` with an earlier winner.

    A loser takes nothing from later rows. Rows that are first by every identity surely win, and their rivals
    surely lose. That settles nearly all in parallel, and only chains of rivals are walked one by one.
    """
    fields = [ROW, *(field for identity in identities for field in identity)]
    rows = winners = rows.only(*fields).stored()
    if identities and rows.size <= _FEW_TO_WALK:
        return rows.map_batches(partial(_walk, identities), [ROW], as_one=True)
    for identity in identities:
        earliest = rows.group(identity, {_EARLIEST: tree.smallest(ROW)})
        is_first = _EARLIEST.is_null() | tree.test("eq", _EARLIEST, ROW)
        winners = winners.join(earliest, identity, "left").where(is_first).only(*fields)
    if len(identities) < 2:
        return winners.only(ROW)
    winners = winners.stored()
    undecided = rows.join(winners.only(ROW), [ROW], "anti")
    for identity in identities:
        undecided = undecided.join(winners.only(*identity), identity, "anti")
    return winners.only(ROW).union(undecided.map_batches(partial(_walk, identities), [ROW], as_one=True))


def _walk(identities: Sequence[Sequence[Expr]], rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.sort(ROW.value)
    ranks = rows.select(pl.all().rank("dense"))  # Python has no year 10000, and takes two NaNs for different
    claims = [zip(*(ranks[field.value] for field in identity), strict=True) for identity in identities]
    taken: set[tuple[int, tuple[object, ...]]] = set()
    wins = []
    for values in zip(*claims, strict=True):
        wanted = {(number, value) for number, value in enumerate(values) if None not in value}
        wins.append(taken.isdisjoint(wanted))
        if wins[-1]:
            taken |= wanted
    return rows.filter(pl.Series(wins, dtype=pl.Boolean))
