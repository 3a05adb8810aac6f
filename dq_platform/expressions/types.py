"""Column types, and how a value written in YAML or SQL becomes one."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

MAX_PRECISION = 38


@dataclass(frozen=True)
class Type:
    """The type of a column or an expression. Only exact numbers have a precision, and only decimals a scale."""

    kind: str
    precision: int = 0
    scale: int = 0

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})" if self.kind == "decimal" else self.kind

    @property
    def is_exact(self) -> bool:
        """Whether it is an integer or a decimal."""
        return self.kind in ("integer", "decimal")

    @property
    def is_number(self) -> bool:
        """Whether it is an integer, a decimal or a float."""
        return self.is_exact or self.kind == "float"

    @property
    def is_temporal(self) -> bool:
        """Whether it is a date or a timestamp."""
        return self.kind in ("date", "timestamp")


STRING = Type("string")
INTEGER = Type("integer", 19)
FLOAT = Type("float")
BOOLEAN = Type("boolean")
DATE = Type("date")
TIMESTAMP = Type("timestamp")
NULL = Type("null")

PLAIN_TYPES = {str(plain): plain for plain in (STRING, INTEGER, FLOAT, BOOLEAN, DATE, TIMESTAMP)}


def decimal(precision: int, scale: int) -> Type:
    """The type of decimals with `precision` digits, `scale` of them after the point."""
    return Type("decimal", precision, scale)


def parse_type(text: Any) -> Type:
    """Reads a type as YAML writes it, such as `date` or `decimal(16,2)`, or raises ValueError."""
    if isinstance(text, Type):
        return text
    if isinstance(text, str) and text in PLAIN_TYPES:
        return PLAIN_TYPES[text]
    if match := re.fullmatch(r"decimal\(\s*([0-9]{1,3})\s*,\s*([0-9]{1,3})\s*\)", str(text)):
        precision, scale = map(int, match.groups())
        if 1 <= precision <= MAX_PRECISION and scale <= precision:
            return decimal(precision, scale)
        raise ValueError(f"a decimal has 1 to {MAX_PRECISION} digits, and no more places than digits")
    if str(text).startswith("decimal"):
        raise ValueError('write a decimal with its digits and places, in quotes: "decimal(16,2)"')
    raise ValueError(f"'{text}' is not a type; use {', '.join(PLAIN_TYPES)} or decimal(p,s)")


def parse_value(text: str, like: Type) -> Any:
    """The value that `text` stands for when it is compared with a column of type `like`."""
    try:
        if like.is_number:
            number = Decimal(text)
            if not number.is_finite():
                raise ValueError
            return float(number) if like == FLOAT else number
        if like == DATE:
            return date.fromisoformat(text)
        if like == TIMESTAMP:
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        if like == BOOLEAN:
            return {"true": True, "false": False}[text.lower()]
    except (ValueError, KeyError, InvalidOperation, OverflowError):
        raise ValueError(f"'{text}' is not a {'number' if like.is_number else like}") from None
    return text
