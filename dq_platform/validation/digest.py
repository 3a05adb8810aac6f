"""A digest of a file's rows that ignores how they were spelt and in what order they came.

Without a key it is the only way to tell a file that was saved again. Digests are stored, so they use MD5,
which no library upgrade changes, and not Polars' faster hash.
"""

from functools import partial

import polars as pl

from dq_platform.engines.base import Engine, Scan
from dq_platform.engines.polars_expressions import to_polars
from dq_platform.model.columns import IS_NOT_DATA, MALFORMED_TEXT, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import fingerprint
from dq_platform.validation.compute import Compute
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.prior_data import PriorData
from dq_platform.validation.reading import scan_of

_READING_RULES = 2
"""Goes up when the same file reads as other rows, so that stored digests are worked out again."""


def digest_of(scan: Scan, dataset: Dataset) -> str:
    """The digest of a delivery's rows, as ROWS-COLUMNS-HASH. Totals and notes are left out."""
    found = scan.each_block(partial(_sum_of_hashes, sorted(dataset.slots.checked, key=lambda slot: slot.name)))
    rows, total = scan.summary.rows - sum(not_data for not_data, _ in found), sum(each for _, each in found)
    # The same text means other values under other columns, so only digests that start alike can be compared.
    settings = dataset.model_dump(mode="json", include={"columns", "source", "processors"}, exclude_defaults=True)
    columns = fingerprint([_READING_RULES, settings])
    return f"{rows}-{columns}-{total % 2**128:032x}"


def digest_again(dataset: Dataset, prior: PriorData, engine: Engine, compute: Compute, delivery: Delivery) -> str:
    """The digest of an earlier delivery under today's columns. Raises Unreadable if they do not fit it."""
    return digest_of(scan_of(dataset, delivery, prior, engine, compute), dataset)


def _sum_of_hashes(slots: list[Slot], block: pl.DataFrame) -> tuple[int, int]:
    """With the number of lines that are not data."""
    import duckdb

    rows, cells = block.filter(~to_polars(IS_NOT_DATA)), [pl.col(MALFORMED_TEXT.value)]
    for slot in slots:
        unread = pl.when(slot.unreadable.value).then("?" + pl.col(slot.text.value).str.strip_chars())
        text = pl.coalesce(unread, pl.col(slot.value.value).to_physical().cast(pl.String))
        cells.append(pl.concat_str(pl.lit(f"{slot.name}="), text.str.len_bytes(), pl.lit(":"), text))
    lines = rows.select(line=pl.concat_str(cells, ignore_nulls=True)).to_arrow()
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.register("lines", lines)
        halves = "sum((hash >> 64)::UBIGINT), sum((hash & 18446744073709551615::UHUGEINT)::UBIGINT)"
        ((high, low),) = connection.sql(f"SELECT {halves} FROM (SELECT md5_number(line) AS hash FROM lines)").fetchall()
    return len(block) - len(rows), int(((high or 0) << 64) + (low or 0))
