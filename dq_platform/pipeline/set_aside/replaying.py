"""`dq replay`: rows that were set aside become a new version, and meet the gate under today's rules."""

import tempfile
from pathlib import Path

import polars as pl

from dq_platform.lake.location import Location
from dq_platform.model import acts
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable, UsageError
from dq_platform.model.records import CONDEMNED, QUARANTINE, RESENT_CODES
from dq_platform.pipeline import browsing
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import precedent
from dq_platform.pipeline.set_aside import resolutions
from dq_platform.quarantine import exporting
from dq_platform.readers import exports
from dq_platform.readers.files import open_file


def check_replayable(dataset: Dataset) -> None:
    if not dataset.appends:
        raise UsageError(f"{dataset.name} is judged as whole snapshots, so rows cannot be added. Correct the snapshot.")


def check_export(context: Context, file: Location) -> None:
    """A replay has no ceiling, so it must not be a way round the gate for a whole delivery."""
    dataset = context.dataset
    try:
        with tempfile.TemporaryDirectory() as scratch:
            opened = open_file(dataset.as_read, file, Location(scratch))
            is_export = opened.reader(lambda function, items: list(map(function, items))).is_export
        if is_export and not dataset.key:
            resolutions.refuse_stale_export(context, file)
    except Unreadable as error:
        raise UsageError(f"{file.name}: {error}") from None
    if not is_export:
        raise UsageError(
            f"{file.name} has no {exports.MARKER} column, so it is no export of `dq quarantine`. "
            f"`dq ingest {dataset.name} FILE` takes other files."
        )


def write_open_rows(context: Context, target: Path, version: str | None, code: str | None, condemned: bool) -> int:
    """Only those of promoted versions. A held version's way back is for the whole file."""
    promoted = [each.id for each in context.ledger.standings() if each.promoted]
    layer = CONDEMNED if condemned else QUARANTINE
    # Rows that were sent twice are wanted again once their first sending has been retracted.
    idle = () if context.ledger.acts(acts.RETRACT) else RESENT_CODES
    rows = browsing.set_aside_rows(context, layer, version, code).filter(
        pl.col("source_file_id").is_in(promoted), ~pl.col("error_code").is_in(idle), resolution="open"
    )
    for id in rows.select("source_file_id").unique().collect().to_series():
        stored = (context.lake.root / context.files.current(layer, id)[0]).scan_parquet().collect_schema()
        if missing := [name for name in context.dataset.columns if name not in stored]:
            raise UsageError(
                f"The rows of version {id} were set aside before {', '.join(missing)} was declared, and would be "
                "served without it. Export them, fill it in from the file in bronze, and replay the export."
            )
    # With the basis in its bytes, the same rows under other rules are another version.
    return exporting.export(rows, context.dataset, target, {exports.REPLAY: precedent.basis(context)})
