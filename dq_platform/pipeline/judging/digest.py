"""A digest of a file's rows that ignores how they were spelt and in what order they came.

Without a key it is the only way to tell a file that was saved again. Digests are stored, so they use MD5,
which no library upgrade changes, and not Polars' faster hash.
"""

from functools import partial

import polars as pl

from dq_platform.engines.base import Engine, Scan
from dq_platform.engines.processing import processed
from dq_platform.lake.location import Location
from dq_platform.model import acts
from dq_platform.model.columns import MALFORMED_TEXT, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import fingerprint
from dq_platform.pipeline.building import build
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging.precedent import Past
from dq_platform.readers.files import open_file


def digest_of(scan: Scan, dataset: Dataset) -> str:
    sums = scan.each_block(partial(_sum_of_hashes, sorted(dataset.slots.checked, key=lambda slot: slot.name)))
    # The same text means other values under other columns, so only digests that start alike can be compared.
    columns = fingerprint(
        dataset.model_dump(mode="json", include={"columns", "source", "processors"}, exclude_defaults=True)
    )
    return f"{scan.summary.rows}-{columns}-{sum(sums) % 2**128:032x}"


def versions_with(
    digest: str, context: Context, engine: Engine, past: Past, scratch: Location, record: bool
) -> set[str]:
    """Promoted versions with the same rows. One of this size that had other columns is read again, once."""
    rows, columns, _ = digest.split("-")
    known = context.ledger.digests(f"{rows}-", past.before)
    for id, digests in known.items():
        if context.dataset.appends and not any(each.startswith(f"{rows}-{columns}-") for each in digests):
            version = context.ledger.version(id)
            try:
                opened = open_file(context.dataset.as_read, context.lake.root / version.bronze, scratch / id)
                reader = processed(opened.reader(engine.map), context.dataset, partial(build, context.project))
                again = digest_of(engine.scan(reader, past.conventions), context.dataset)
            except (Unreadable, FileNotFoundError):
                again = f"{rows}-{columns}-unreadable"
            digests.add(again)
            if record:
                context.recorder.act(acts.DIGEST, acts.PLATFORM, again, version)
    return {id for id, digests in known.items() if digest in digests}


def _sum_of_hashes(slots: list[Slot], rows: pl.DataFrame) -> int:
    import duckdb

    cells = [pl.col(MALFORMED_TEXT.value)]
    for slot in slots:
        unread = pl.when(slot.unreadable.value).then("?" + pl.col(slot.text.value).str.strip_chars())
        text = pl.coalesce(unread, pl.col(slot.value.value).to_physical().cast(pl.String))
        cells.append(pl.concat_str(pl.lit(f"{slot.name}="), text.str.len_bytes(), pl.lit(":"), text))
    lines = rows.select(line=pl.concat_str(cells, ignore_nulls=True)).to_arrow()
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.register("lines", lines)
        halves = "sum((hash >> 64)::UBIGINT), sum((hash & 18446744073709551615::UHUGEINT)::UBIGINT)"
        ((high, low),) = connection.sql(f"SELECT {halves} FROM (SELECT md5_number(line) AS hash FROM lines)").fetchall()
    return int(((high or 0) << 64) + (low or 0))
