"""Runs the reader and the expression compiler of one engine, without the rest of the pipeline."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from dq_platform.engines.connections import Connections
from dq_platform.engines.local import Workspace
from dq_platform.engines.router import open_engine
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, NOT_DATA_CAUSES, ROW, ROW_CAUSE
from dq_platform.model.dataset import Dataset
from dq_platform.model.settings import Engines
from dq_platform.readers.blocks import Background
from dq_platform.readers.files import open_file
from dq_platform_tests.support import SMALL_SPARK

BAD, MALFORMED, NOT_DATA = "<unreadable>", "<malformed>", "<not data>"
_SETTINGS = Engines.model_validate({"spark": {"config": SMALL_SPARK}})


def dataset_of(columns, **spec):
    return Dataset.model_validate({"version": 1, "name": "things", "columns": columns} | spec)


@contextmanager
def scanned(engine, dataset, content, earlier=None):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "file"
        if isinstance(content, pl.DataFrame):
            content.write_parquet(file)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        workspace = Workspace(Path(folder), Path(folder))
        with open_engine(engine, _SETTINGS, Connections(_SETTINGS), workspace) as opened:
            reader = open_file(dataset, Location(str(file)), Location(folder)).reader(opened.map)
            yield opened.scan(reader, Background(earlier or {}, 2026))


def collected(frame):
    batches = frame.each_batch(pl.DataFrame.to_dicts)
    return sorted((row for batch in batches for row in batch), key=lambda row: row[ROW.value])


def read(engine, columns, content, earlier=None, **spec):
    """Each row as a tuple of values, with BAD for a cell that could not be read, or as MALFORMED or NOT_DATA."""
    dataset = dataset_of(columns, **spec)
    with scanned(engine, dataset, content, earlier) as scan:
        found = collected(scan.rows())
    assert [row[ROW.value] for row in found] == list(range(1, len(found) + 1))
    return [
        (NOT_DATA if row[ROW_CAUSE.value] in NOT_DATA_CAUSES else MALFORMED)
        if row[MALFORMED_TEXT.value] is not None
        else tuple(BAD if row[slot.unreadable.value] else row[slot.value.value] for slot in dataset.slots)
        for row in found
    ]
