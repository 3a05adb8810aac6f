"""Interprets a workbook's number under its format: as a moment, or as digits to be shown in some way."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

from dq_platform.readers import floats

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|.', re.IGNORECASE | re.DOTALL)
_PLACEHOLDERS = ("0", "#", "?")
_LONGEST_CODE = 255
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)
_FALSE_LEAP_DAY = 60


@dataclass(frozen=True)
class NumberFormat:
    """A spreadsheet's number format, taken apart."""

    tokens: tuple[str, ...]
    """Of the section for positive numbers."""
    has_date: bool
    has_time: bool
    has_fraction: bool
    is_general: bool


@lru_cache(maxsize=1024)
def parse(code: str) -> NumberFormat:
    """Takes apart a format code, such as `0.00` or `dd/mm/yyyy`."""
    tokens = [*_TOKEN.findall(code[:_LONGEST_CODE]), ";"]
    tokens = tokens[: tokens.index(";")]
    marks = "".join(token for token in tokens if len(token) == 1 or re.fullmatch(r"(?i)\[[hms]+\]", token)).lower()
    has_time = bool(re.search(r"[hs]|\[m", marks))
    has_date = bool(re.search("[dy]", marks)) or ("m" in marks and not has_time)
    is_general = not re.search("[0#?]", marks) or bool(re.search(r"e[+-]|\?/|[0#],+(?![0#,?])", marks))
    is_general |= any(token.startswith(("[<", "[>", "[=")) for token in tokens)
    return NumberFormat(tuple(tokens), has_date, has_time, ".0" in marks, is_general)


def moment(serial: float, format: NumberFormat, starts_in_1904: bool) -> str | None:
    """Writes a serial number in ISO 8601, or gives None if there is no such day. A time alone gets no date."""
    if not 0 <= serial < 2_958_465.99999 - 1462 * starts_in_1904:
        return None
    span = timedelta(seconds=round(serial * 86_400, 3 if format.has_fraction else 0))
    if not format.has_date and (
        span.days == 0 or any(token.lower()[:2] in ("[h", "[m", "[s") for token in format.tokens)
    ):
        minutes, seconds = divmod(int(span.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if not starts_in_1904 and span.days in (0, _FALSE_LEAP_DAY):
        return None
    # Spreadsheets count a 29 February 1900.
    epoch = "1904-01-01" if starts_in_1904 else "1899-12-31" if span.days < _FALSE_LEAP_DAY else "1899-12-30"
    written = (datetime.fromisoformat(epoch) + span).isoformat()
    return written if format.has_time else written.removesuffix("T00:00:00")


def shown(number: float, format: NumberFormat) -> str:
    """Writes a number as a spreadsheet shows it.

    Formats with exponents, fractions, scaled thousands or conditions count as General.
    """
    digits = floats.shortest(number if abs(number) >= 1e13 else floats.to_15_digits(number))
    if format.is_general or not math.isfinite(number):
        return digits
    tokens = list(format.tokens)
    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = tokens[:point], tokens[point + 1 :]
    before += [] if set(before) & set(_PLACEHOLDERS) else ["#"]
    places = sum(token in _PLACEHOLDERS for token in after)
    exact = abs(Decimal(digits)).scaleb(2 * tokens.count("%")).quantize(Decimal(1).scaleb(-places), context=_ROUNDING)
    whole, _, fraction = (f"{exact:,f}" if "," in before else f"{exact:f}").partition(".")
    head = _filled(before[::-1], whole.lstrip("0")[::-1])[::-1]
    tail = _filled(after, fraction.rstrip("0"))
    return "".join(["-" * (number < 0), *head, "." * any(part[:1].isdigit() for part in tail), *tail]).strip() or digits


def _filled(tokens: list[str], digits: str) -> list[str]:
    """Outwards from the point. The last placeholder takes all the digits that are left."""
    last = max((at for at, token in enumerate(tokens) if token in _PLACEHOLDERS), default=-1)
    parts: list[str] = []
    for at, token in enumerate(tokens):
        if token in _PLACEHOLDERS:
            taken, digits = (digits, "") if at == last else (digits[:1], digits[1:])
            parts += taken or token.strip("#?")
        else:
            parts.append(_literal(token))
    return parts


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    return "" if token[0] in "[_*," else token[1:].removesuffix('"') if token[0] in '"\\' else token
