"""Our types in another database, and whether a column that is already there can hold them unchanged."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa

_DIGITS_IN_A_FLOAT = 15
_DIGITS_IN_AN_INTEGER = 19
_READ_AS_SOMETHING_ELSE = (sa.Integer, sa.Numeric, sa.Float, sa.Date, sa.DateTime, sa.Boolean)


def sql_type(kind: pa.DataType, dialect: str) -> Any:
    """The SQLAlchemy type with which a column of this Arrow type is created."""
    if pa.types.is_decimal(kind):
        # SQLite keeps a NUMERIC as a float.
        return sa.Text() if dialect == "sqlite" else sa.Numeric(kind.precision, kind.scale)
    if pa.types.is_timestamp(kind):
        return sa.DateTime(timezone=True)
    plain = {pa.int64(): sa.BigInteger, pa.float64(): sa.Double, pa.bool_(): sa.Boolean, pa.date32(): sa.Date}
    return plain.get(kind, sa.Text)()


def holding(found: Any, kind: pa.DataType, dialect: str) -> Any | None:
    """The type that an existing column needs to hold `kind` unchanged: `found` itself, a wider type, or None.

    This is checked because a database rounds and converts without a word.
    """
    if not isinstance(found, _READ_AS_SOMETHING_ELSE):
        return found
    if pa.types.is_decimal(kind):
        return _holding_decimals(found, kind.precision - kind.scale, kind.scale, dialect)
    if pa.types.is_timestamp(kind) and isinstance(found, sa.Date):
        return found if dialect == "sqlite" else sa.DateTime(timezone=True)
    if isinstance(found, sa.Float):
        return found if kind == pa.float64() and (dialect == "sqlite" or not isinstance(found, sa.REAL)) else None
    fitting = {
        pa.int64(): (sa.Integer, sa.Numeric),
        pa.bool_(): (sa.Boolean, sa.Integer),
        pa.date32(): (sa.Date, sa.DateTime),
        pa.timestamp("us", "UTC"): (sa.DateTime,),
    }
    return found if isinstance(found, fitting.get(kind, ())) else None


def _holding_decimals(found: Any, whole: int, places: int, dialect: str) -> Any | None:
    if not isinstance(found, sa.Integer | sa.Numeric | sa.Float) or (
        isinstance(found, sa.REAL) and dialect != "sqlite"
    ):
        return None
    if dialect == "sqlite" or isinstance(found, sa.Float):
        return found if whole + places <= _DIGITS_IN_A_FLOAT else None
    if isinstance(found, sa.Integer):
        return sa.Numeric(max(whole, _DIGITS_IN_AN_INTEGER) + places, places)
    their_places = found.scale or 0
    if not found.precision or (found.precision - their_places >= whole and their_places >= places):
        return found
    places = max(places, their_places)
    return sa.Numeric(max(whole, found.precision - their_places) + places, places)
