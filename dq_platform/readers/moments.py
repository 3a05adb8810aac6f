"""Converts trimmed text to dates, and to timestamps in UTC."""

import re
from collections import Counter
from datetime import UTC, datetime
from functools import lru_cache

import polars as pl

from dq_platform.expressions import types
from dq_platform.model.columns import Column
from dq_platform.readers import iso
from dq_platform.readers.conventions import AMBIGUOUS, Votes

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name: str(number) for number, full in enumerate(_MONTHS, 1) for name in (full, full[:3])} | {
    "sept": "9"
}

_FEW_SPELLINGS = 50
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
    rf"{_Y}[-/. ](?<m>[a-z]+)[-/. ](?<d>{_N})",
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
    written, sample = iso.like_the_first(text.clear(len(text)) if column.formats else text)
    is_settled = sample.endswith(iso.UTC_MARKS) and column.type == types.TIMESTAMP
    value = localized(pl.first(), "UTC") if is_settled else finished(pl.first(), None, column)
    found = written.to_frame().select(value if column.timezone == "UTC" else in_range(value, column)).to_series()
    return found, re.sub("[0-9]", "0", sample) == (
        "0000-00-00" if column.type == types.DATE else "0000-00-00T00:00:00Z"
    )


def any_moments(text: pl.Series, column: Column, order: str) -> tuple[pl.Series, Votes]:
    """Reads dates and times in any known spelling, and counts their votes on the date order."""
    spellings = text.unique()
    if len(spellings) <= _FEW_SPELLINGS and spellings.str.len_bytes().sum() < 100 * _FEW_SPELLINGS:
        distinct = _remembered(tuple(sorted(spellings)), column.model_dump_json(exclude_unset=True), order)
    else:
        distinct = _readings(spellings, column, order)
    found = text.to_frame("cell").join(distinct, on="cell", how="left", maintain_order="left")
    return found["value"], Counter(dict(found["vote"].drop_nulls().value_counts().iter_rows()))


@lru_cache(maxsize=64)
def _remembered(spellings: tuple[str, ...], column: str, order: str) -> pl.DataFrame:
    """Placeholders such as 0000-00-00 come back in every block, and trying every shape on them is slow."""
    return _readings(pl.Series(spellings), Column.model_validate_json(column), order)


def _readings(spellings: pl.Series, column: Column, order: str) -> pl.DataFrame:
    cell, written = pl.col("cell"), pl.col("written")
    spelt = (
        cell.str.to_lowercase()
        .str.replace_all(r"\s+", " ")
        .str.replace(_WEEKDAY, "")
        .str.replace(r"^([0-9]{8})t([0-9]{2})([0-9]{2})([0-9]{2})", "${1}t${2}:${3}:${4}")
    )
    distinct = spellings.to_frame("cell").with_columns(written=spelt)
    distinct = distinct.with_columns(day=written.str.replace(_TIME, ""), time=written.str.extract_groups(_TIME))
    days = _days(distinct["day"].unique(), iso_only=bool(column.formats))
    distinct = distinct.join(days, on="day").with_columns(clock=_clock(), offset=_offset())

    naive = pl.coalesce("certain", order).cast(pl.Datetime("us")) + pl.col("clock")
    readings = [
        *(_formatted(cell, pattern, column) for pattern in column.formats),
        finished(naive, pl.col("offset"), column),
    ]
    readable = pl.col("clock").is_not_null()
    day_first, month_first = pl.col("dmy").is_not_null() & readable, pl.col("mdy").is_not_null() & readable
    return distinct.select(
        cell,
        value=in_range(pl.coalesce(readings), column),
        vote=pl.when(day_first & month_first)
        .then(pl.when(pl.col("dmy") != pl.col("mdy")).then(pl.lit(AMBIGUOUS)))
        .when(day_first)
        .then(pl.lit("dmy"))
        .when(month_first)
        .then(pl.lit("mdy")),
    )


def _days(spellings: pl.Series, iso_only: bool) -> pl.DataFrame:
    day = pl.col("day")
    week = pl.when(day.str.contains("^[0-9]{4}-w[0-9]{2}-[1-7]$")).then(day).str.to_date("%G-w%V-%u", strict=False)
    ordinal = pl.when(day.str.contains("^[0-9]{4}-[0-9]{3}$")).then(day).str.to_date("%Y-%j", strict=False)
    shapes = _ISO_DATES if iso_only else _ISO_DATES + _NAMED_DATES
    return spellings.to_frame("day").with_columns(
        certain=pl.coalesce(*(_date(day, shape, "d", "m") for shape in shapes), week, ordinal),
        dmy=pl.lit(None, pl.Date) if iso_only else _date(day, _NUMERIC_DATE, "d", "m"),
        mdy=pl.lit(None, pl.Date) if iso_only else _date(day, _NUMERIC_DATE, "m", "d"),
    )


def _date(text: pl.Expr, shape: str, day: str, month: str) -> pl.Expr:
    part = text.str.extract_groups(f"^{shape}$").struct.field
    year = part("y")
    century = (
        pl.when(year.str.len_bytes() == 4)
        .then(pl.lit(""))
        .when(year >= "69")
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


def _formatted(text: pl.Expr, pattern: str, column: Column) -> pl.Expr:
    zoned = "%z" in pattern
    moment = text.str.to_datetime(pattern, time_unit="us", time_zone="UTC" if zoned else None, strict=False)
    if "%y" in pattern:
        moment = pl.when(moment.dt.year() == 2069).then(moment.dt.offset_by("-100y")).otherwise(moment)
    # %Y would take the 26 of 03/04/26 for the first century.
    moment = pl.when(moment.dt.year() >= 1000).then(moment)
    return moment if zoned else finished(moment, None, column)
