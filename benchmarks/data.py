"""Payments with one row in a hundred spoilt. The right answer is known from how they are made."""

from pathlib import Path

import numpy as np
import polars as pl

CURRENCIES = ["EUR", "USD", "GBP", "CHF", "JPY"]
_STEP = 1_000_000
_DAYS = 90
_NEW_YEAR = np.datetime64("2026-01-01T00:00:00", "ms")
# A multiplier with no factor 2 or 5 permutes the numbers below a power of ten, and scatters neighbours.
_SCATTER, _ID_SPACE = 61_803_398_877, 10**11


def write_payments(path: Path, rows: int, first: int = 0, random_keys: bool = False) -> int:
    """Returns how many rows are valid. Files whose ranges do not overlap share no key and no customer's day."""
    valid = 0
    with path.open("wb") as file:
        for start in range(first, first + rows, _STEP):
            part = _payments(np.arange(start, min(start + _STEP, first + rows)), random_keys)
            part.drop("flaw").write_csv(file, include_header=start == first)
            valid += part["flaw"].null_count()
    return valid


def _payments(numbers: np.ndarray, random_keys: bool) -> pl.DataFrame:
    chance = np.random.default_rng(int(numbers[0]))
    count, flaw = len(numbers), pl.col("flaw")
    # Only odd rows are spoilt, so a duplicate can always copy the row before it.
    flaws = np.where((np.arange(count) % 2 == 1) & (chance.random(count) < 0.02), chance.integers(0, 5, count), -1)
    visit = numbers - (flaws == 4)
    seconds = visit % _DAYS * 86_400 + chance.integers(0, 86_400, count)
    cents = (chance.exponential(6000, count).astype(np.int64) + 1) * np.where(chance.random(count) < 0.2, -1, 1)
    key = pl.Series(numbers * (_SCATTER if random_keys else 1) % _ID_SPACE)
    clean = pl.DataFrame(
        {
            "TransactionID": "TX" + key.cast(pl.String).str.zfill(11),
            "CustomerID": pl.Series(visit // _DAYS).cast(pl.String).str.zfill(9),
            "TransactionAmount": (pl.Series(cents).cast(pl.Decimal(18, 2)) / 100).cast(pl.String),
            "Currency": pl.Series(CURRENCIES).gather(np.minimum(chance.geometric(0.55, count), 5) - 1),
            "TransactionTimestamp": pl.Series(_NEW_YEAR + seconds * 1000).dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
            "flaw": pl.Series(flaws).replace(-1, None),
        }
    )
    spoilt = {
        "CustomerID": None,
        "TransactionAmount": "n/a",
        "Currency": "???",
        "TransactionTimestamp": "2026-02-31T00:00:00Z",
    }
    return clean.with_columns(
        pl.when(flaw == number).then(pl.lit(text, pl.String)).otherwise(name).alias(name)
        for number, (name, text) in enumerate(spoilt.items())
    )
