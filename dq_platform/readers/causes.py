"""Says why cells could not be read as their type. A cause starts with a verb, and never holds a value."""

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
_Options = list[tuple[pl.Series | pl.Expr, str | pl.Expr]]
_CELL = pl.col("cell")


def of_cells(raw: pl.Series, column: Column, convention: Convention) -> pl.Series:
    """Gives the cause for each of these cells, none of which could be read."""
    spellings = raw.drop_nulls().unique()
    text = spellings.str.strip_chars()
    options: _Options = [
        (_CELL.str.contains("^#(?:[A-Z/0]+[!?]|N/A|UNCALCULATED|#+)$"), "is a spreadsheet's error"),
        (_CELL.str.contains(NO_VALUE), "looks like a sign for no value, which `nulls` can list"),
    ]
    if column.type.is_number:
        options += _of_numbers(text, column, convention)
    elif column.type.is_temporal:
        options += _of_moments(text, column, convention)
    chosen = (pl.when(test).then(pl.lit(cause) if isinstance(cause, str) else cause) for test, cause in options)
    otherwise = "is not true, false, yes, no, 1 or 0" if column.type == types.BOOLEAN else "is not written as a number"
    found = text.to_frame("cell").select(pl.coalesce(*chosen, pl.lit(otherwise))).to_series()
    return raw.replace_strict(spellings, found, default=None, return_dtype=pl.String)


def _read(text: pl.Series, kind: types.Type, convention: Convention) -> pl.Series:
    column = Column(type=kind, two_digit_years="past") if kind.is_temporal else Column(type=kind)
    return cells.from_text(text, column, convention).value.is_not_null()


def _the_other_way(text: pl.Series, kind: types.Type, convention: Convention) -> tuple[pl.Series, str]:
    way = str(convention.way)
    cause = f"has {_WAY_NAMES[_OTHER_WAY[way]]}, and the column has {_WAY_NAMES[way]}"
    return _read(text, kind, convention._replace(way=_OTHER_WAY[way])), cause


def _of_numbers(text: pl.Series, column: Column, convention: Convention) -> _Options:
    is_number, scale = _read(text, types.FLOAT, convention), column.type.scale
    places, is_percent = numbers.decimal_places(text, str(convention.way)), _CELL.str.contains("%", literal=True)
    too_many = pl.format(f"has {{}} decimal place{{}}, declared {scale}", places, _plural(places))
    return [
        (_CELL.str.starts_with(TOO_COARSE), "is stored as a float that is too large to be exact"),
        (is_number & is_percent, f"looks like a percentage, and as a fraction does not fit {column.type}"),
        (is_number & numbers.is_shortened(_CELL), "looks shortened by a spreadsheet, which has lost its last digits"),
        (is_number & (places > scale), too_many),
        (is_number & ~_CELL.str.contains("[0-9]"), "is not a finite number"),
        (is_number & _CELL.str.contains("^[0-9]+[eE][0-9]+$"), "looks like a code with a letter in it"),
        (is_number, f"is too large for {column.type}"),
        _the_other_way(text, types.FLOAT, convention),
        (_CELL.str.contains(r"^[0-9]{1,4}[-/.][0-9\pL]{1,3}[-/.][0-9]{2}"), "looks like a date"),
        (~_CELL.str.contains("[0-9]"), "is text without a digit"),
        (_CELL.str.contains(r"\pL"), "has letters or a unit beside its digits"),
    ]


def _plural(count: pl.Series) -> pl.Expr:
    return pl.when(count == 1).then(pl.lit("")).otherwise(pl.lit("s"))


def _of_moments(text: pl.Series, column: Column, convention: Convention) -> _Options:
    own = column.model_copy(update={"type": types.TIMESTAMP, "timezone": "UTC"})
    clock_times = cells.from_text(text, own, convention).value.dt.replace_time_zone(None)
    exists = clock_times.dt.replace_time_zone(column.timezone, ambiguous="earliest", non_existent="null").is_not_null()
    is_local = clock_times.is_not_null() & (column.timezone != "UTC")
    counts = {pattern: name for pattern, name in _COUNTS.items() if name not in column.formats}
    return [
        (clock_times.is_not_null() & (column.type == types.DATE), "has a time of day, and the column is a date"),
        (is_local & ~exists, f"is skipped by daylight saving in {column.timezone}"),
        (is_local, f"is repeated by daylight saving in {column.timezone}, and the rows' order does not show which"),
        *((_CELL.str.contains(f"^{it}$"), f"looks like a number for `formats: [{to}]`") for it, to in counts.items()),
        (pl.lit(bool(column.formats)), "fits none of the column's `formats`"),
        _the_other_way(text, types.TIMESTAMP, convention),
        (_CELL.str.contains(r":[0-9.]+(?: ?[APap][Mm])? +[A-Z]{3,5}$"), "has a zone's name, and not its offset"),
        (
            _CELL.str.contains(r"^[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:[T ][0-9:.]+Z?)?$"),
            "is no real day or time",
        ),
        (
            _CELL.str.contains(r"[0-9].*\pL{3}|\pL{3}.*[0-9]"),
            "has a word or a day that is unknown; see `source.locale`",
        ),
        (pl.lit(True), "is not in a form that is known; see `formats`"),
    ]
