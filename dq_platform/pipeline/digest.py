"""A digest of a file's rows that ignores how they were spelt and in what order they came.

Without a key it is the only way to tell a file that was saved again. Digests are stored, so they use MD5,
which no library upgrade changes, and not Polars' faster hash.
"""

from functools import partial

import polars as pl

from dq_platform.engines.base import Scan
from dq_platform.model.columns import MALFORMED_TEXT, Slot
from dq_platform.model.dataset import Dataset


def digest_of(scan: Scan, dataset: Dataset) -> str:
    sums = scan.each_block(partial(_sum_of_hashes, sorted(dataset.slots, key=lambda slot: slot.name)))
    return f"{scan.findings.rows}-{sum(sums) % 2**128:032x}"


def _sum_of_hashes(slots: list[Slot], rows: pl.DataFrame) -> int:
    import duckdb

    cells = [pl.col(MALFORMED_TEXT.value)]
    for slot in slots:
        unread = pl.when(slot.unreadable.value).then("?" + pl.col(slot.text.value).str.strip_chars())
        text = pl.coalesce(unread, pl.col(slot.value.value).to_physical().cast(pl.String))
        # Empty cells are left out, so that declaring another optional column changes no digest.
        cells.append(pl.concat_str(pl.lit(f"{slot.name}="), text.str.len_bytes(), pl.lit(":"), text))
    lines = rows.select(line=pl.concat_str(cells, ignore_nulls=True)).to_arrow()
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.register("lines", lines)
        halves = "sum((hash >> 64)::UBIGINT), sum((hash & 18446744073709551615::UHUGEINT)::UBIGINT)"
        ((high, low),) = connection.sql(f"SELECT {halves} FROM (SELECT md5_number(line) AS hash FROM lines)").fetchall()
    return int(((high or 0) << 64) + (low or 0))
