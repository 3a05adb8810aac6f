"""Converts trimmed text to dates, and to timestamps in UTC."""

import re
from collections import Counter
from datetime import UTC, datetime
from functools import lru_cache

import polars as pl

from dq_platform.expressions import types
from dq_platform.model import clock
from dq_platform.model.columns import COUNTED_FORMATS, Column
from dq_platform.readers import iso, month_names
from dq_platform.readers.conventions import AMBIGUOUS, CENTURY, Convention, Votes

_MONTH_NUMBERS = {
    name: str(number) for number, full in enumerate(month_names.ENGLISH, 1) for name in (full, full[:3])
} | {"sept": "9"}

_FEW_SPELLINGS, _YEARS_AHEAD, _LAST_CENTURY_FROM = 50, 10, 69
_EXCEL_DAYS_TO_1970, _EXCEL_FIRST_TRUE_DAY = 25_569, 61
_WEEKDAY = r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,? +"
_TIME = (
    r"(?:t|,? +(?:at +)?)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)?"
    r" *(?:(?<half>[ap])\.?m\.?)? *(?<zone>z|utc|gmt|(?:utc|gmt)?[+-][0-9]{2}(?::?[0-9]{2})?)?$"
)
_Y, _YY, _N, _TH = "(?<y>[0-9]{4})", "(?<y>[0-9]{4}|[0-9]{2})", "[0-9]{1,2}", "(?:st|nd|rd|th)?"
_ISO_DATES = [f"{_Y}-(?<m>{_N})-(?<d>{_N})", f"{_Y}(?<m>[0-9]{{2}})(?<d>[0-9]{{2}})"]
_NAMED_DATES = [
    f"{_Y}[/.](?<m>{_N})[/.](?<d>{_N})",
    rf"(?<d>{_N}){_TH}[-/. ]*(?:of )?(?<m>[a-z]+)[-/., ]*{_YY}",
    rf"(?<m>[a-z]+)[-/. ]*(?<d>{_N}){_TH}[-/., ]+{_YY}",
    rf"{_Y}[-/. ]+(?<m>[a-z]+)[-/. ]+(?<d>{_N})\.?",
    rf"{_Y}[年년] ?(?<m>{_N})[月월] ?(?<d>{_N})[日일]",
]
_NUMERIC_DATE = f"(?<d>{_N})[-/.](?<m>{_N})[-/.]{_YY}"


def localized(naive: pl.Expr, zone: str) -> pl.Expr:
    """Converts times in a zone to UTC. One that daylight saving skips or repeats becomes null."""
    if zone == "UTC":
        return naive.dt.replace_time_zone("UTC")
    return naive.dt.replace_time_zone(zone, ambiguous="null", non_existent="null").dt.convert_time_zone("UTC")


def finished(naive: pl.Expr, offset: pl.Expr | None, column: Column) -> pl.Expr:
    """Converts a local time, with its offset from UTC where it has one, to the column's type."""
    if column.type == types.DATE:
        # A time of day in a date column would be lost, and which day it is depends on the zone.
        return pl.when(naive == naive.dt.truncate("1d")).then(naive.dt.date())
    local = localized(naive, column.timezone)
    return (
        local if offset is None else pl.when(offset.is_null()).then(local).otherwise(localized(naive - offset, "UTC"))
    )


def in_range(moments: pl.Expr, column: Column) -> pl.Expr:
    """Makes null of the moments outside the years 1 to 9999."""
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    bounds = (first.date(), last.date()) if column.type == types.DATE else (first, last)
    return pl.when(moments.is_between(*bounds)).then(moments)


def plain_moments(text: pl.Series, column: Column) -> tuple[pl.Series, bool]:
    """Reads only values in the ISO layout that the block starts with, and tells whether they print just so."""
    if column.formats and column.formats[0] in COUNTED_FORMATS:
        return text.to_frame().select(
            in_range(_counted(pl.first(), column.formats[0], column), column)
        ).to_series(), False
    written, sample = iso.like_the_first(text.clear(len(text)) if column.formats else text)
    is_settled = sample.endswith(iso.UTC_MARKS) and column.type == types.TIMESTAMP
    value = localized(pl.first(), "UTC") if is_settled else finished(pl.first(), None, column)
    found = written.to_frame().select(value if column.timezone == "UTC" else in_range(value, column)).to_series()
    return found, re.sub("[0-9]", "0", sample) == (
        "0000-00-00" if column.type == types.DATE else "0000-00-00T00:00:00Z"
    )


def any_moments(text: pl.Series, column: Column, convention: Convention) -> tuple[pl.Series, Votes]:
    """Reads dates and times in any known spelling, and counts their votes on the date order."""
    spellings, convention = text.unique(), convention._replace(year=convention.year or clock.now().year)
    if len(spellings) <= _FEW_SPELLINGS and spellings.str.len_bytes().sum() < 100 * _FEW_SPELLINGS:
        distinct = _remembered(tuple(sorted(spellings)), column.model_dump_json(exclude_unset=True), convention)
    else:
        distinct = _readings(spellings, column, convention)
    found = text.to_frame("cell").join(distinct, on="cell", how="left", maintain_order="left")
    votes = Counter(dict(found["vote"].drop_nulls().value_counts().iter_rows()))
    return found["value"], votes + Counter({CENTURY: int(found["is_doubtful"].sum())})


@lru_cache(maxsize=64)
def _remembered(spellings: tuple[str, ...], column: str, convention: Convention) -> pl.DataFrame:
    """Placeholders such as 0000-00-00 come back in every block, and trying every shape on them is slow."""
    return _readings(pl.Series(spellings), Column.model_validate_json(column), convention)


def _readings(spellings: pl.Series, column: Column, convention: Convention) -> pl.DataFrame:
    """Each `cell` with its `value`, its `vote` on the date order, and whether its century `is_doubtful`."""
    this_year, setting = convention.year or 0, column.two_digit_years
    last_year = {"past": this_year % 100, "future": 99}.get(setting or "", _LAST_CENTURY_FROM - 1)
    found, doubtful = _read_with(spellings, column, convention, last_year), spellings.clear()
    if not setting and len(ahead := found.filter(pl.col("value").dt.year() >= this_year + _YEARS_AHEAD)):
        otherwise = _read_with(ahead["cell"], column, convention, this_year % 100 + _YEARS_AHEAD)
        doubtful = ahead.join(otherwise, ["cell", "value"], "anti")["cell"]
    return found.with_columns(is_doubtful=pl.col("cell").is_in(doubtful.implode()))


def _read_with(spellings: pl.Series, column: Column, convention: Convention, last_year: int) -> pl.DataFrame:
    """`last_year` is the highest two-digit year that is in this century."""
    cell, written, order = pl.col("english"), pl.col("written"), str(convention.way)
    english = month_names.in_english(pl.col("cell"), convention.locale) if convention.locale else pl.col("cell")
    spelt = (
        cell.str.to_lowercase()
        .str.replace_all(r"\s+", " ")
        .str.replace(_WEEKDAY, "")
        .str.replace(r"^([0-9]{8})t([0-9]{2})([0-9]{2})([0-9]{2})", "${1}t${2}:${3}:${4}")
    )
    distinct = spellings.to_frame("cell").with_columns(english=english).with_columns(written=spelt)
    distinct = distinct.with_columns(day=written.str.replace(_TIME, ""), time=written.str.extract_groups(_TIME))
    days = _days(distinct["day"].unique(), bool(column.formats), last_year)
    distinct = distinct.join(days, on="day").with_columns(clock=_clock(), offset=_offset())

    naive = pl.coalesce("certain", order).cast(pl.Datetime("us")) + pl.col("clock")
    readings = [
        *(_formatted(cell, pattern, column, last_year) for pattern in column.formats),
        finished(naive, pl.col("offset"), column),
    ]
    readable = pl.col("clock").is_not_null()
    day_first, month_first = pl.col("dmy").is_not_null() & readable, pl.col("mdy").is_not_null() & readable
    return distinct.select(
        "cell",
        value=in_range(pl.coalesce(readings), column),
        vote=pl.when(day_first & month_first)
        .then(pl.when(pl.col("dmy") != pl.col("mdy")).then(pl.lit(AMBIGUOUS)))
        .when(day_first)
        .then(pl.lit("dmy"))
        .when(month_first)
        .then(pl.lit("mdy")),
    )


def _days(spellings: pl.Series, iso_only: bool, last_year: int) -> pl.DataFrame:
    day = pl.col("day")
    week = pl.when(day.str.contains("^[0-9]{4}-w[0-9]{2}-[1-7]$")).then(day).str.to_date("%G-w%V-%u", strict=False)
    ordinal = pl.when(day.str.contains("^[0-9]{4}-[0-9]{3}$")).then(day).str.to_date("%Y-%j", strict=False)
    shapes = _ISO_DATES if iso_only else _ISO_DATES + _NAMED_DATES
    return spellings.to_frame("day").with_columns(
        certain=pl.coalesce(*(_date(day, shape, "d", "m", last_year) for shape in shapes), week, ordinal),
        dmy=pl.lit(None, pl.Date) if iso_only else _date(day, _NUMERIC_DATE, "d", "m", last_year),
        mdy=pl.lit(None, pl.Date) if iso_only else _date(day, _NUMERIC_DATE, "m", "d", last_year),
    )


def _date(text: pl.Expr, shape: str, day: str, month: str, last_year: int) -> pl.Expr:
    part = text.str.extract_groups(f"^{shape}$").struct.field
    year = part("y")
    century = (
        pl.when(year.str.len_bytes() == 4)
        .then(pl.lit(""))
        .when(year > f"{last_year:02}")
        .then(pl.lit("19"))
        .otherwise(pl.lit("20"))
    )
    iso = pl.concat_str(century + year, part(month).replace(_MONTH_NUMBERS), part(day), separator="-")
    return iso.str.to_date("%Y-%m-%d", strict=False)


def _clock() -> pl.Expr:
    part = pl.col("time").struct.field
    hour, minute, second = (part(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second"))
    micros = part("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    half = part("half")
    hours = (
        pl.when(half.is_null())
        .then(hour)
        .when(hour.is_between(1, 12))
        .then(hour % 12 + 12 * (half == "p").cast(pl.Int64))
    )
    zone_is_real = part("zone").str.contains(r"(?:^[a-z]+|[+-](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)$").fill_null(True)
    is_real = (hours < 24) & (minute < 60) & (second < 60) & zone_is_real
    return pl.when(is_real).then(((hours * 60 + minute) * 60 + second) * 10**6 + micros).cast(pl.Duration("us"))


def _offset() -> pl.Expr:
    zone = pl.col("time").struct.field("zone")
    digits = zone.str.replace_all("[^0-9]", "").str.pad_end(4, "0").cast(pl.Int64)
    minutes = (digits // 100 * 60 + digits % 100) * pl.when(zone.str.contains("-", literal=True)).then(-1).otherwise(1)
    return (minutes * 60 * 10**6).cast(pl.Duration("us"))


def _counted(text: pl.Expr, format: str, column: Column) -> pl.Expr:
    """A number of days as spreadsheets count them, which is a local time, or of some unit since 1970 in UTC."""
    digits = pl.when(text.str.contains(r"^-?[0-9]{1,18}(?:[.,][0-9]*)?$")).then(
        text.str.replace(",", ".", literal=True)
    )
    unit, furthest = COUNTED_FORMATS[format], 3 * 10**17
    number = digits.cast(pl.Decimal(38, 12), strict=False)
    number = pl.when(number.abs() < furthest // unit).then(number)
    if format == "excel":
        days = pl.when(number >= _EXCEL_FIRST_TRUE_DAY).then(number - _EXCEL_DAYS_TO_1970)
        seconds = (days * (unit // 10**6)).round().cast(pl.Int64)
        return finished((seconds * 10**6).cast(pl.Datetime("us")), None, column)
    naive = (number * unit).floor().cast(pl.Int64).cast(pl.Datetime("us"))
    return finished(naive, None, column) if column.type == types.DATE else localized(naive, "UTC")


def _formatted(text: pl.Expr, pattern: str, column: Column, last_year: int) -> pl.Expr:
    if pattern in COUNTED_FORMATS:
        return _counted(text, pattern, column)
    zoned = "%z" in pattern
    moment = text.str.to_datetime(pattern, time_unit="us", time_zone="UTC" if zoned else None, strict=False)
    if "%y" in pattern:
        year = moment.dt.year()
        centuries = (year % 100 <= last_year).cast(pl.Int32) - (year >= 2000).cast(pl.Int32)
        moment = moment.dt.offset_by(pl.format("{}y", centuries * 100))
    # %Y would take the 26 of 03/04/26 for the first century.
    moment = pl.when(moment.dt.year() >= 1000).then(moment)
    return moment if zoned else finished(moment, None, column)
