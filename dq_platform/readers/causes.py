"""Says why cells could not be read as their type. A cause starts with a verb, and never holds a value."""

from collections.abc import Iterator
from functools import lru_cache

import polars as pl

from dq_platform.expressions import types
from dq_platform.model.columns import Column
from dq_platform.readers import cells, numbers
from dq_platform.readers.conventions import Convention
from dq_platform.readers.floats import TOO_COARSE

NO_VALUE = (
    r"(?i)^(?:#?n[/.]?a\.?|nan|nat|null|none|nil|\\n|unknown|missing|tb[acd]|not (?:available|applicable|known)"
    r"|00(?:00)?[-/.]00[-/.]00(?:00)?(?:[ T]00:00:00(?:\.0+)?)?|\p{Pd}+|\.+|\?+|\*+)$"
)
"""The pattern of what people and programs write for a value that is missing."""
_OTHER_WAY = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"}
_WAY_NAMES = {".": "a decimal point", ",": "a decimal comma", "dmy": "the day first", "mdy": "the month first"}
_COUNTS = {r"[0-9]{5}(?:[.,][0-9]+)?": "excel", r"[0-9]{9,10}(?:\.[0-9]+)?": "epoch_s"}
_COUNTS |= {"[0-9]{12,13}": "epoch_ms", "[0-9]{15,16}": "epoch_us"}
_Options = Iterator[tuple[pl.Series | pl.Expr, str | pl.Expr]]
"""Tests, each with its cause. The first that a cell meets counts, and later ones are worked out only if needed."""
_CELL = pl.col("cell")
_BYTES_REMEMBERED = 200


def of_cells(raw: pl.Series, column: Column, convention: Convention) -> pl.Series:
    """Gives the cause for each of these cells, none of which could be read."""
    spellings = raw.drop_nulls().unique()
    if spellings.str.len_bytes().sum() < _BYTES_REMEMBERED:
        few = tuple(sorted(spellings))
        found = _remembered(few, column.model_dump_json(exclude_unset=True), convention)
        spellings = pl.Series(few, dtype=pl.String)
    else:
        found = _of_spellings(spellings, column, convention)
    return raw.replace_strict(spellings, found, default=None, return_dtype=pl.String)


@lru_cache(maxsize=64)
def _remembered(spellings: tuple[str, ...], column: str, convention: Convention) -> pl.Series:
    """Placeholders such as n/a come back in every block and every file."""
    return _of_spellings(pl.Series(spellings, dtype=pl.String), Column.model_validate_json(column), convention)


def _of_spellings(spellings: pl.Series, column: Column, convention: Convention) -> pl.Series:
    text = spellings.str.strip_chars()
    found = text.to_frame("cell").with_columns(cause=pl.lit(None, pl.String))
    for test, cause in _options(text, column, convention):
        chosen = pl.when(test).then(pl.lit(cause) if isinstance(cause, str) else cause)
        if not (found := found.with_columns(pl.col("cause").fill_null(chosen)))["cause"].has_nulls():
            break
    return found["cause"]


def _options(text: pl.Series, column: Column, convention: Convention) -> _Options:
    yield _CELL.str.contains("^#(?:[A-Z/0]+[!?]|N/A|UNCALCULATED|#+)$"), "is a spreadsheet's error"
    yield _CELL.str.contains(NO_VALUE), "looks like a sign for no value, which `nulls` can list"
    yield pl.lit(column.type == types.BOOLEAN), "is not true, false, yes, no, 1 or 0"
    yield _CELL.str.contains("(?i)^[+-]?inf(?:inity)?$"), "is not finite"
    yield ~_CELL.str.contains(r"\d"), "is text without a digit"
    yield from (_of_numbers if column.type.is_number else _of_moments)(text, column, convention)


def _read(text: pl.Series, kind: types.Type, convention: Convention) -> pl.Series:
    return cells.from_text(text, Column(type=kind), convention).value.is_not_null()


def _the_other_way(text: pl.Series, kind: types.Type, convention: Convention) -> tuple[pl.Series, str]:
    way = str(convention.way)
    cause = f"has {_WAY_NAMES[_OTHER_WAY[way]]}, and the column has {_WAY_NAMES[way]}"
    return _read(text, kind, convention._replace(way=_OTHER_WAY[way])), cause


def _of_numbers(text: pl.Series, column: Column, convention: Convention) -> _Options:
    yield _CELL.str.starts_with(TOO_COARSE), "is stored as a float that is too large to be exact"
    yield _CELL.str.contains("^[0-9]+[eE][0-9]+$"), "looks like a code with a letter in it"
    if (is_number := _read(text, types.FLOAT, convention)).any():
        kind, places = column.type, numbers.decimal_places(text, str(convention.way))
        yield is_number & _CELL.str.contains("%"), f"looks like a percentage, and as a fraction does not fit {kind}"
        yield is_number & numbers.is_shortened(_CELL), "looks shortened by a spreadsheet, which drops the last digits"
        noun = pl.when(places == 1).then(pl.lit("place")).otherwise(pl.lit("places"))
        yield (
            is_number & (places > kind.scale),
            pl.format(f"has {{}} decimal {{}}, declared {kind.scale}", places, noun),
        )
        yield is_number, f"is too large for {kind}"
    yield _the_other_way(text, types.FLOAT, convention)
    yield _CELL.str.contains(r"^[0-9]{1,4}[-/.][0-9\pL]{1,3}[-/.][0-9]{2}"), "looks like a date"
    yield _CELL.str.contains(r"\pL"), "has letters or a unit beside its digits"
    yield pl.lit(True), "is not written as a number"


def _of_moments(text: pl.Series, column: Column, convention: Convention) -> _Options:
    if column.type == types.DATE or column.timezone != "UTC":
        own, zone = column.model_copy(update={"type": types.TIMESTAMP, "timezone": "UTC"}), column.timezone
        times = cells.from_text(text, own, convention).value.dt.replace_time_zone(None)
        yield times.is_not_null() & (column.type == types.DATE), "has a time of day, and the column is a date"
        exists = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").is_not_null()
        yield exists, f"is repeated by daylight saving in {zone}, and the rows' order does not show which"
        yield times.is_not_null(), f"is skipped by daylight saving in {zone}"
    for pattern, name in _COUNTS.items():
        yield _CELL.str.contains(f"^{pattern}$") & (name not in column.formats), f"looks like `formats: [{name}]`"
    yield pl.lit(bool(column.formats)), "fits none of the column's `formats`"
    if text.str.contains("^[0-9]{1,2}[-/.]").any():
        yield _the_other_way(text, types.TIMESTAMP, convention)
    yield _CELL.str.contains(r":[0-9.]+(?: ?[APap][Mm])? +[A-Z]{3,5}$"), "has a zone's name, and not its offset"
    yield _CELL.str.contains(r"^[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:[T ][0-9:.]+Z?)?$"), "is no real day or time"
    yield _CELL.str.contains(r"\pL{3}"), "has a word or a day that is unknown; see `source.locale`"
    yield pl.lit(True), "is not in a form that is known; see `formats`"
