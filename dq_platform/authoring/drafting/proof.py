"""Reads the whole file as drafted, for what no summary can tell: whether a key holds, and how many rows fail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from dq_platform.model import progress
from dq_platform.model.columns import MALFORMED_TEXT
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.readers.delivery import OpenDelivery
from dq_platform.readers.spans import one_by_one

_BUCKETS = 64


@dataclass(frozen=True)
class Proof:
    """What came of reading a whole file under its draft."""

    rows: int
    failing: int
    is_unique: bool


def blocks(delivery: OpenDelivery, dataset: Dataset, label: str) -> Iterator[pl.DataFrame]:
    """Reads a delivery under a dataset's columns, one block at a time."""
    reader = replace(delivery, dataset=dataset).reader(one_by_one)
    assumed = reader.guess({})
    for block in progress.tracked(range(reader.blocks), label, reader.blocks):
        rows, survey = reader.read(block, assumed)
        if survey.unreadable:
            raise Unreadable(survey.unreadable)
        # The guess at surplus cells looks only at files of several blocks.
        if reader.blocks == 1 and (surplus := reader.surplus_cells(survey)):
            rows, _ = reader.read(block, replace(assumed, surplus_cells=surplus))
        yield rows


def prove(delivery: OpenDelivery, dataset: Dataset, key: str | None, scratch: Path) -> Proof:
    """Counts the rows that would fail the drafted types, and tests whether the key is unique."""
    fails = pl.any_horizontal(pl.col(MALFORMED_TEXT.value).is_not_null(), *(s.unreadable.value for s in dataset.slots))
    total = failing = 0
    for rows in blocks(delivery, dataset, "checking"):
        total += len(rows)
        failing += rows.select(fails.sum()).item()
        if key:
            _spill(rows[dataset.slots[key].value.value].drop_nulls().hash(), scratch)
    buckets = (pl.Series(np.fromfile(path, np.uint64)) for path in scratch.glob("*.hashes"))
    return Proof(total, failing, all(hashes.n_unique() == len(hashes) for hashes in buckets))


def _spill(hashes: pl.Series, scratch: Path) -> None:
    for (bucket,), part in hashes.to_frame("hash").group_by(bucket=pl.col("hash") % _BUCKETS):
        with (scratch / f"{bucket}.hashes").open("ab") as out:
            out.write(part["hash"].to_numpy().tobytes())
