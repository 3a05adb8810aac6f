"""Reads the whole file as drafted, for what no summary can tell: whether a key holds, and how many rows fail."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from dq_platform.model import progress
from dq_platform.model.columns import NOT_DATA_CAUSES, ROW_CAUSE
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.readers.blocks import Background, with_shape
from dq_platform.readers.delivery import OpenDelivery
from dq_platform.readers.spans import one_by_one

_BUCKETS = 64


@dataclass(frozen=True)
class Proof:
    """What came of reading a whole file under its draft."""

    rows: int
    """Without totals and notes."""
    not_data: int
    malformed: Counter[str]
    """By cause."""
    misfits: int
    """Rows with a cell that is not of its column's type."""
    is_unique: bool


def blocks(delivery: OpenDelivery, dataset: Dataset, label: str) -> Iterator[pl.DataFrame]:
    """Reads a delivery under a dataset's columns, one block at a time."""
    reader = replace(delivery, dataset=dataset).reader(one_by_one)
    assumed = reader.guess(Background())
    for block in progress.tracked(range(reader.blocks), label, reader.blocks):
        rows, survey = reader.read(block, assumed)
        # The guess at the width of rows looks only at files of several blocks.
        while reader.blocks == 1 and (reshaped := with_shape(reader, assumed, survey)) != assumed:
            rows, survey = reader.read(block, assumed := reshaped)
        if survey.unreadable:
            raise Unreadable(survey.unreadable)
        yield rows


def prove(delivery: OpenDelivery, dataset: Dataset, key: str | None, scratch: Path) -> Proof:
    """Counts the rows that would fail under a draft, and tests whether the key is unique."""
    misfit = pl.any_horizontal(slot.unreadable.value for slot in dataset.slots)
    total, misfits, causes = 0, 0, Counter[str]()
    for rows in blocks(delivery, dataset, "checking"):
        total += len(rows)
        misfits += rows.select(misfit.sum()).item()
        causes.update(dict(rows[ROW_CAUSE.value].drop_nulls().value_counts().iter_rows()))
        if key:
            _spill(rows[dataset.slots[key].value.value].drop_nulls().hash(), scratch)
    buckets = (pl.Series(np.fromfile(path, np.uint64)) for path in scratch.glob("*.hashes"))
    not_data = sum(causes.pop(cause, 0) for cause in NOT_DATA_CAUSES)
    return Proof(total - not_data, not_data, causes, misfits, all(each.n_unique() == len(each) for each in buckets))


def _spill(hashes: pl.Series, scratch: Path) -> None:
    for (bucket,), part in hashes.to_frame("hash").group_by(bucket=pl.col("hash") % _BUCKETS):
        with (scratch / f"{bucket}.hashes").open("ab") as out:
            out.write(part["hash"].to_numpy().tobytes())
