"""Turns binary floats into the digits that were meant, without losing a cent or refusing one for noise."""

import math
from decimal import Decimal

import polars as pl

TOO_COARSE = "~"
"""Stands before the digits of a float that cannot be trusted in an exact type, so that none reads them."""
_CENTS = 2
_MOST_EXPONENT = 400


def written_out(number: str) -> str:
    """Writes a number without an exponent, unless that would take more digits than any type holds."""
    try:
        exact = Decimal(number)
    except ArithmeticError:
        return number
    return f"{exact:f}" if exact.is_finite() and abs(exact.adjusted()) < _MOST_EXPONENT else number


def shortest(number: float) -> str:
    """Writes a float with the fewest digits that read back as the same float."""
    digits = repr(number + 0.0)  # adding zero drops the sign of minus zero
    return (written_out(digits) if "e" in digits else digits).removesuffix(".0")


def to_15_digits(number: float) -> float:
    """Rounds to 15 digits, which is all that a spreadsheet shows and all that a double is sure to keep."""
    return float(f"{number:.15g}")


def _too_coarse_from(scale: int, bits: int) -> float:
    """From here on, neighbouring floats are more than a cent apart, or a unit if the type has no cents."""
    return 2.0 ** (bits - math.ceil(math.log2(10 ** min(scale, _CENTS))))


def exact_digits(number: float, scale: int) -> str:
    """Writes a double for an exact type with `scale` places."""
    digits = shortest(number)
    if abs(number) >= _too_coarse_from(scale, 53):
        return digits if number.is_integer() and to_15_digits(number) == number else TOO_COARSE + digits
    if len(digits.partition(".")[2]) <= scale:
        return digits
    rounded = to_15_digits(number)
    # In a large amount, the sixteenth digit is a real place.
    return shortest(rounded) if abs(rounded - number) < 0.05 * 10.0**-scale else digits


def exact_column(stored: pl.Series, scale: int) -> pl.Series:
    """Applies `exact_digits` to a column. Narrower floats have too few digits to tell noise from places."""
    text, is_double = stored.cast(pl.String).str.strip_suffix(".0"), stored.dtype == pl.Float64
    bits = 53 if is_double else 24 if stored.dtype == pl.Float32 else 11
    is_coarse = stored.abs() >= _too_coarse_from(scale, bits)
    doubtful = (is_coarse | text.str.contains(rf"e|\.[0-9]{{{scale + 1}}}")).arg_true()
    found = [
        exact_digits(float(digits), scale) if is_double else TOO_COARSE * coarse + written_out(digits)
        for digits, coarse in zip(text.gather(doubtful), is_coarse.gather(doubtful), strict=True)
    ]
    return text.scatter(doubtful, found) if found else text
