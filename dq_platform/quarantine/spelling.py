"""Spells the numbers and dates of set-aside rows so that a replay reads them as the values that they had.

A row is kept as the text that came, but 1.250 from a frame, or 03/04/2026 from before a change of `date_order`, would
now be read as something else. Only such cells are written afresh, in a form that cannot be taken two ways.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import polars as pl

from dq_platform.lake import schemas
from dq_platform.model import clock
from dq_platform.model.columns import Column, Slot
from dq_platform.quarantine.rows import set_aside_rows
from dq_platform.readers import cells, conventions, numbers
from dq_platform.readers.conventions import Convention
from dq_platform.tables.base import Table


def _spellings(printed: pl.Series, value: pl.Series, way: str) -> Iterator[pl.Series]:
    if not value.dtype.is_temporal():
        yield numbers.unmistakable(printed, way)
        return
    yield printed
    # One of the column's `formats` may take an ISO date for another day, as %Y-%d-%m does.
    yield value.dt.to_string("%Y-%j" if value.dtype == pl.Date else "%Y-%jT%H:%M:%S%.fZ").fill_null(printed)


def _respelt(slot: Slot, earlier: Collection[str], locale: str | None, text: pl.Series, kept: pl.Series) -> pl.Series:
    way, *others = conventions.possible(slot, earlier)
    year = clock.now().year

    def read(spelt: pl.Series, way: str) -> pl.Series:
        return cells.from_text(spelt, slot.spec, Convention(way, locale, year)).value

    plain = Column.model_validate({"type": str(slot.spec.type)})
    value = cells.from_text(kept, plain, Convention("." if plain.type.is_number else "dmy", None, year)).value
    is_right = read(text, way).eq_missing(value)
    for found in map(partial(read, text), others):
        is_right &= found.is_null() | found.eq_missing(value)
    is_right |= kept.is_null() | text.str.strip_chars().is_in(slot.spec.nulls).fill_null(False)
    for spelt in _spellings(kept, value, way):
        if is_right.all():
            break
        text = text.zip_with(is_right, spelt)
        is_right |= read(text, way).eq_missing(value)
    return text


def rows_to_export(table: Table, layer: str, version: str | None = None, code: str | None = None) -> pl.LazyFrame:
    """The quarantined or condemned rows, each with its resolution, as an export must spell them."""
    dataset, earlier = table.dataset, table.record.judgements.conventions()
    kept = schemas.kept_values(dataset)

    def respelt(slot: Slot, both: Sequence[pl.Series]) -> pl.Series:
        return _respelt(slot, earlier.get(slot.name, ()), dataset.files.locale, *both)

    spelt = (
        pl.map_batches([slot.name, name], partial(respelt, slot), pl.String, is_elementwise=True).alias(slot.name)
        for name, slot in kept.items()
    )
    return set_aside_rows(table, layer, version, code, list(kept)).with_columns(spelt).drop(pl.selectors.by_name(kept))
