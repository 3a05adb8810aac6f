"""Which rows that were set aside have since been dealt with. Their own files never change.

Commit point: the promotion. A version's marks are written just before it, and only count once it has happened.
"""

import polars as pl

from dq_platform.checks.row_verdicts import tally
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import dtype, typed_key_column
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import QUARANTINE, RESENT_CODES, SET_ASIDE_LAYERS, STAGED, Judgement, Version
from dq_platform.pipeline.context import Context
from dq_platform.readers import exports
from dq_platform.readers.files import undeclared_cells

ROW_ID = ["source_file_id", "source_row"]
MARKS = pl.Schema(
    {"source_file_id": pl.String(), "source_row": pl.Int64(), "resolution": pl.String(), "resolved_by": pl.String()}
)


def _scan(context: Context, paths: list[str], columns: list[str]) -> list[pl.LazyFrame]:
    scans = ((context.lake.root / path).scan_parquet() for path in paths)
    return [rows.select(columns) for rows in scans if set(columns) <= set(rows.collect_schema())]


def mark(context: Context, version: Version, judgement: Judgement) -> None:
    """`resolved` for a row that has now reached silver; `replayed` for one that lives on in the replay's own rows."""
    found = [
        *_corrected(context, judgement),
        *(_replayed(context, version, judgement) if judgement.report.is_export else []),
    ]
    target = context.lake.resolutions(context.dataset) / f"{version.id}.parquet"
    if not found:
        target.delete()
        return
    marks = pl.concat(found).with_columns(resolved_by=pl.lit(version.id)).select(list(MARKS)).collect()
    target.write_parquet(marks)
    target.sync()


def _corrected(context: Context, judgement: Judgement) -> list[pl.LazyFrame]:
    if not judgement.report.corrections:
        return []
    key = [context.dataset.slots[name] for name in context.dataset.key]
    names, stored = [slot.name for slot in key], [typed_key_column(slot.name) for slot in key]
    kept = _scan(context, context.files.promoted([QUARANTINE]), [*ROW_ID, *stored])
    if not kept:
        return []  # they have expired since the version was judged
    earlier = pl.concat(kept, how="vertical_relaxed")
    earlier = earlier.select(
        *ROW_ID,
        *(
            pl.col(old).cast(dtype(slot.spec.type), strict=False).alias(slot.name)
            for old, slot in zip(stored, key, strict=True)
        ),
    )
    valid = pl.concat(_scan(context, context.files.paths(judgement, STAGED), names))
    return [valid.join(earlier, names).select(*ROW_ID, resolution=pl.lit("resolved"))]


def _origins(context: Context, export: Location) -> pl.DataFrame:
    cells = undeclared_cells(context.dataset.as_read, export, [exports.VERSION, exports.ROW])
    return cells.select(source_file_id=exports.VERSION, source_row=pl.col(exports.ROW).cast(pl.Int64, strict=False))


def refuse_stale_export(context: Context, export: Location) -> None:
    """Without a key, nothing else would keep a row that is replayed twice from being served twice."""
    origins = _origins(context, export).with_row_index(offset=1)
    if len(stale := origins.join(marks(context), ROW_ID, "semi")["index"]):
        raise Unreadable(f"{tally(stale)} of this export went through an earlier replay. Export the open rows afresh.")
    held = [each.id for each in context.ledger.standings() if not (each.promoted or each.settled)]
    if len(early := origins.filter(pl.col("source_file_id").is_in(held))):
        raise Unreadable(
            f"{tally(early['index'])} of this export came from version {early['source_file_id'][0]}, which is held, "
            "and would be served twice if it were released. Ingest a corrected file, or override it first."
        )


def _replayed(context: Context, version: Version, judgement: Judgement) -> list[pl.LazyFrame]:
    origins = _origins(context, context.lake.root / version.bronze)
    failed = _scan(
        context,
        context.files.paths(judgement, *SET_ASIDE_LAYERS),
        ["source_row", "error_code"],
    )
    again = (
        pl.concat(failed).filter(~pl.col("error_code").is_in(RESENT_CODES)).collect()["source_row"]
        if failed
        else pl.Series([], dtype=pl.Int64)
    )
    return [
        origins.lazy().select(
            *ROW_ID,
            resolution=pl.when(pl.int_range(1, pl.len() + 1).is_in(again.implode()))
            .then(pl.lit("replayed"))
            .otherwise(pl.lit("resolved")),
        )
    ]


def marks(context: Context) -> pl.DataFrame:
    """One for each row. `resolved` wins over `replayed`."""
    files = context.lake.resolutions(context.dataset).children()
    promoted = {f"{each.id}.parquet" for each in context.ledger.standings() if each.promoted} if files else set()
    found = pl.concat([pl.LazyFrame(schema=MARKS), *(file.scan_parquet() for file in files if file.name in promoted)])
    return found.sort("resolution", descending=True).unique(ROW_ID, keep="first").collect()
