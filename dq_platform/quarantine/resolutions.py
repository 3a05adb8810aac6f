"""Which rows that were set aside have since been dealt with. Their own files never change.

Commit point: the promotion. A version's resolutions are written just before it, and only count once it has happened.
"""

from collections.abc import Sequence

import polars as pl

from dq_platform.engines.base import Relation
from dq_platform.engines.polars_expressions import sorts_after
from dq_platform.expressions import tree
from dq_platform.lake.layout import Lake
from dq_platform.lake.schemas import dtype, typed_identity, typed_key_column
from dq_platform.model.columns import LINEAGE, ROW
from dq_platform.model.dataset import Dataset
from dq_platform.model.merge import ARRIVAL, PLACE, STORED_ORDER
from dq_platform.model.records import QUARANTINE, RESENT_CODES, SET_ASIDE_LAYERS, STAGED, Judgement, Version
from dq_platform.readers import exports
from dq_platform.readers.delivery import undeclared_cells
from dq_platform.record.dataset_record import Record
from dq_platform.tables.base import Table
from dq_platform.validation.delivery import Delivery

ROW_ID = ["source_file_id", "source_row"]
SCHEMA = pl.Schema(
    {"source_file_id": pl.String(), "source_row": pl.Int64(), "resolution": pl.String(), "resolved_by": pl.String()}
)


def scan(lake: Lake, paths: Sequence[str], columns: list[str]) -> list[pl.LazyFrame]:
    """These columns of each of these files that has them."""
    scans = ((lake.root / path).scan_parquet() for path in paths)
    return [rows.select(columns) for rows in scans if set(columns) <= set(rows.collect_schema())]


def origins(dataset: Dataset, export: Delivery) -> pl.DataFrame:
    """The version and the row that each row of an export came from."""
    cells = undeclared_cells(dataset.as_read, export.files, [exports.VERSION, exports.ROW])
    return cells.select(source_file_id=exports.VERSION, source_row=pl.col(exports.ROW).cast(pl.Int64, strict=False))


def write(table: Table, version: Version, judgement: Judgement) -> None:
    """Lists the rows that a version deals with: `resolved` once in silver, or `replayed` if set aside again."""
    found = [
        *(_outdated if table.mode.updates_rows else _corrected)(table, judgement),
        *(_replayed(table, version, judgement) if judgement.report.is_export else []),
    ]
    target = table.lake.resolutions(table.dataset.record, version.id)
    if not found:
        target.delete()
        return
    target.write_parquet(pl.concat(found).with_columns(resolved_by=pl.lit(version.id)).select(list(SCHEMA)).collect())
    target.sync()


def _corrected(table: Table, judgement: Judgement) -> list[pl.LazyFrame]:
    if not judgement.report.corrections:
        return []
    key, files = [table.dataset.slots[name] for name in table.dataset.key], table.record.files
    names, stored = [slot.name for slot in key], [typed_key_column(slot.name) for slot in key]
    kept = scan(table.lake, files.promoted([QUARANTINE]), [*ROW_ID, *stored])
    if not kept:
        return []  # they have expired since the version was judged
    typed = (
        pl.col(typed_key_column(slot.name)).cast(dtype(slot.spec.type), strict=False).alias(slot.name) for slot in key
    )
    earlier = pl.concat(kept, how="vertical_relaxed").select(*ROW_ID, *typed)
    valid = pl.concat(scan(table.lake, files.paths(judgement.id, STAGED), names))
    return [valid.join(earlier, names).select(*ROW_ID, resolution=pl.lit("resolved"))]


def _outdated(table: Table, judgement: Judgement) -> list[pl.LazyFrame]:
    """The quarantined changes, the version's own included, for whose keys it has one that is no older.

    A hard delete has no order, and ends all that was set aside before it.
    """
    merging, files = table.dataset.merging, table.record.files
    assert merging
    is_hard = table.record.versions.get(judgement.version).is_comparison
    paths = [*files.promoted(SET_ASIDE_LAYERS if is_hard else [QUARANTINE]), *files.paths(judgement.id, QUARANTINE)]
    if not paths:
        return []
    row = {name: tree.column(name, LINEAGE[name]) for name in ROW_ID}
    failed = Relation("", table.lake.root, paths, typed_identity(table.dataset) | row)
    own = {slot.name: slot.value for slot in (*merging.key, *merging.ordered_by)} | {"source_row": ROW} | STORED_ORDER
    valid = Relation("", table.lake.root, files.paths(judgement.id, STAGED), own)
    if not valid.files:
        return []
    came = table.record.versions.first_arrivals(judgement.version)[judgement.version]
    order = pl.coalesce(ARRIVAL.value, pl.lit(came, pl.Int64)), pl.coalesce(PLACE.value, ROW.value)
    changes, names = pl.concat(map(valid.read, valid.files)).with_columns(order), [it.value for it in merging.order]
    is_newer = sorts_after((pl.col(f"{name}_right") for name in names), map(pl.col, names), if_equal=True)
    pairs = changes.select(field.value for field in merging.identity)
    pairs = pl.concat(map(failed.read, paths)).join(pairs, [field.value for field in merging.key_fields])
    # Rows that were set aside in append mode have no order, and came before any change.
    came_before = (pl.col("source_file_id") != judgement.version) & (is_hard or not merging.ordered_by)
    found = pairs.filter(is_newer.fill_null(came_before)).select(ROW_ID).unique().collect()
    return [found.lazy().with_columns(resolution=pl.lit("resolved"))] * (not found.is_empty())


def _replayed(table: Table, version: Version, judgement: Judgement) -> list[pl.LazyFrame]:
    failed = scan(table.lake, table.record.files.paths(judgement.id, *SET_ASIDE_LAYERS), ["source_row", "error_code"])
    again = (
        pl.concat(failed).filter(~pl.col("error_code").is_in(RESENT_CODES)).collect()["source_row"]
        if failed
        else pl.Series([], dtype=pl.Int64)
    )
    has_failed = pl.int_range(1, pl.len() + 1).is_in(again.implode())
    resolution = pl.when(has_failed).then(pl.lit("replayed")).otherwise(pl.lit("resolved"))
    return [origins(table.dataset, Delivery.of(version, table.lake.root)).lazy().select(*ROW_ID, resolution=resolution)]


def read_again(version: str, judgement: int) -> str:
    """The name for the resolutions of a version that was read again. Its earlier ones count until that is served."""
    return f"{version}-{judgement:x}"


def every(record: Record, lake: Lake, before: int | None = None) -> pl.LazyFrame:
    """The resolutions of all promoted versions. A row may have several."""
    files = lake.resolutions(record.record, "").parent.children()
    named, promotions = {file.name: file for file in files}, record.decisions.promotions(before) if files else []
    own = (
        named.get(f"{read_again(it.version, it.judgement)}.parquet") or named.get(f"{it.version}.parquet")
        for it in promotions
    )
    return pl.concat([pl.LazyFrame(schema=SCHEMA), *(file.scan_parquet() for file in dict.fromkeys(own) if file)])


def read(table: Table) -> pl.DataFrame:
    """One resolution for each row that has any. `resolved` wins over `replayed`."""
    return every(table.record, table.lake).sort("resolution", descending=True).unique(ROW_ID, keep="first").collect()


def replays_of(record: Record, lake: Lake, version: str, before: int | None = None) -> pl.DataFrame:
    """The resolutions of a version's rows that promoted exports took, as opposed to new files with their keys."""
    found = every(record, lake, before).filter(source_file_id=version).collect()
    later = record.decisions.promotions(before, found["resolved_by"].unique().to_list()) if len(found) else []
    exported = [each.version for each in later if record.judgements.get(each.judgement).report.is_export]
    return found.filter(pl.col("resolved_by").is_in(exported))
