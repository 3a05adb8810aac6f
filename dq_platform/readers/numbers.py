"""Converts trimmed text to integers, decimals and floats. Nothing exact passes through a float."""

from collections import Counter

import polars as pl

from dq_platform.expressions import types
from dq_platform.expressions.types import Type
from dq_platform.lake.schemas import dtype
from dq_platform.readers.conventions import AMBIGUOUS, Votes

CURRENCY = "currency:"
_LOOKALIKES = {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
_LOOKALIKES |= {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789.,+-()"}
_SIGN = r"(?:US|NZ|HK|[ACRS])?[\p{Sc}--¢]"
_BODY = r"[.,]?[0-9](?:[0-9.,' ]*[0-9.,])?"
_EXPONENT = r"[eE][+-]?[0-9]+"


def _written_with(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    grouped = [f"[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+" for between in (group, " ", "'")]
    lakhs = ["[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"] if mark == "." else []
    return rf"^(?:(?:{'|'.join(['[0-9]+', *grouped, *lakhs])})(?:{point}[0-9]*)?|{point}[0-9]+)$"


def _is_written_with(mark: str) -> pl.Expr:
    """What stands before an exponent has no thousands."""
    body = pl.col("body")
    return body.str.contains(_written_with(mark)) & ((pl.col("exponent") == "") | ~body.str.contains(f"[^0-9{mark}]"))


def _cast_where(matches: pl.Series, text: pl.Series, type: Type) -> pl.Series:
    return text.to_frame().select(pl.when(matches).then(pl.first()).cast(dtype(type), strict=False)).to_series()


def printed_numbers(text: pl.Series, type: Type, mark: str) -> tuple[pl.Series, Votes]:
    """Reads only exact values that are written just as they would be printed, and that cannot be misread."""
    if not type.is_exact or type.scale == 3 or (type.scale and mark != "."):
        return text.clear(len(text)).cast(dtype(type)), Counter()
    places = rf"\.[0-9]{{{type.scale}}}" if type.scale else ""
    # Minus zero is printed without its sign, so numbers that start with -0 are left.
    values = _cast_where(text.str.contains(f"^(?:0|-?[1-9][0-9]{{0,37}}){places}$"), text, type)
    return values, Counter({".": values.count() if places else 0})


def plain_numbers(text: pl.Series, type: Type, mark: str) -> tuple[pl.Series, Votes]:
    """Reads only plain values such as -12.5. Three places could be thousands, so they are left."""
    most = 30 if type == types.FLOAT else type.scale
    places = [f"[0-9]{{{low},{high}}}" for low, high in ((1, min(2, most)), (4, most)) if low <= high]
    fraction = rf"(?:\.(?:{'|'.join(places)}))?" if places and mark == "." else ""
    values = _cast_where(text.str.contains(rf"^-?[0-9]{{1,38}}{fraction}$"), text, type)
    pointed = int((text.str.contains(".", literal=True) & values.is_not_null()).sum()) if fraction else 0
    return values, Counter({".": pointed})


def any_numbers(text: pl.Series, type: Type, mark: str) -> tuple[pl.Series, Votes]:
    """Reads numbers in any known spelling, and counts their votes on the decimal mark."""
    if type.is_exact and not text.str.contains(r"\d").any():
        return text.clear(len(text)).cast(dtype(type)), Counter()
    cell, bare = pl.col("cell"), pl.col("bare")
    number = _BODY + (f"(?:{_EXPONENT})?" if type == types.FLOAT else "")
    parts = (
        text.str.replace_many(_LOOKALIKES)
        .to_frame("cell")
        .with_columns(
            body=cell.str.extract(_BODY, 0),
            exponent=cell.str.extract(_EXPONENT, 0).fill_null(""),
            frame=cell.str.replace(number, "9").str.replace_all(" ", "", literal=True),
        )
        .with_columns(bare=pl.col("frame").str.replace(_SIGN, ""), currency=pl.col("frame").str.extract(_SIGN, 0))
        .with_columns(sign=bare.replace_strict({"9": "", "+9": "", "-9": "-", "9-": "-", "(9)": "-"}, default=None))
        .with_columns(
            (pl.col("sign").is_not_null() & _is_written_with(way)).fill_null(False).alias(way) for way in ".,"
        )
    )
    point, comma = parts["."], parts[","]
    readings = parts.select(_reading(way, type).alias(way) for way in ".,")
    # A value that fails either way says nothing about the others.
    only_point, only_comma = point & ~comma, comma & ~point
    ambiguous = point & comma & parts["body"].str.contains("[.,]")
    votes = Counter(
        {way: int((sole & readings[way].is_not_null()).sum()) for way, sole in ((".", only_point), (",", only_comma))}
    )
    votes[AMBIGUOUS] = int(ambiguous.sum())
    votes.update(CURRENCY + sign for sign in parts["currency"].filter(point | comma).drop_nulls().unique())
    return readings[mark], votes


def _reading(mark: str, type: Type) -> pl.Expr:
    cell = pl.col("cell")
    digits = pl.col("body").str.replace_all(f"[^0-9{mark}]", "").str.replace(",", ".", literal=True)
    if type == types.FLOAT:
        written = (pl.col("sign") + digits + pl.col("exponent")).cast(pl.Float64, strict=False)
        named = pl.when(cell.str.contains(r"(?i)^[+-]?(?:nan|inf|infinity)$")).then(cell).cast(pl.Float64, strict=False)
        return pl.when(pl.col(mark) & written.is_finite()).then(written).otherwise(named)
    shortest = pl.when(digits.str.contains(".", literal=True)).then(digits.str.replace(r"\.?0*$", "")).otherwise(digits)
    fits = ~shortest.str.contains(rf"\.[0-9]{{{type.scale + 1}}}")
    return pl.when(pl.col(mark) & fits).then(pl.col("sign") + "0" + shortest).cast(dtype(type), strict=False)
