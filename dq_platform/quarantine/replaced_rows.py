"""The rows of a version that must not be served as they came, because of what has happened to them since."""

from collections.abc import Collection, Iterator

import polars as pl

from dq_platform.lake.layout import Lake
from dq_platform.model.records import CONDEMNED, DUPLICATE_KEY, DUPLICATE_ROW, REPLACED_ROW
from dq_platform.quarantine import resolutions
from dq_platform.record.dataset_record import Record


def in_another_table(
    other: Record, lake: Lake, version: str, is_read_again: bool = False, leaving: Collection[str] = ()
) -> Iterator[pl.LazyFrame]:
    """The rows of a version that a table has corrected, or that may be copies of rows which it has retracted."""
    retracted = [*other.acts.retractions(), *leaving]
    yield resolutions.every(other, lake).filter(~pl.col("resolved_by").is_in(retracted), source_file_id=version)
    # A snapshot may have been served more than once, and keeps only the set-aside rows of its last judgement.
    for promotion in other.decisions.promotions(versions=[version])[-1:]:
        before, now = other.decisions.promotions(promotion.id), other.decisions.promotions()
        # Rows that were only sent again may be copies of rows that have since been retracted.
        copies = [] if {it.version for it in before} <= {it.version for it in now} else [DUPLICATE_KEY, DUPLICATE_ROW]
        if not (paths := other.files.current(CONDEMNED, version)) and copies and promotion.repeat:  # they have expired
            read = other.judgements.get(promotion.judgement).report.read
            yield pl.LazyFrame().select(source_row=pl.int_range(1, read + 1))
        for rows in resolutions.scan(lake, paths, ["source_row", "error_code"]):
            yield rows.filter(pl.col("error_code").is_in([*copies, *[REPLACED_ROW] * is_read_again]))


def replaced_rows(record: Record, lake: Lake, version: str, before: int | None = None) -> pl.Series:
    """The numbers of the rows that a replay has taken, or that were corrected or retracted under another `schema_v`."""
    found = [
        rows
        for other in record.siblings()
        if other.versions.content(version)
        for rows in in_another_table(other, lake, version, leaving=record.replays_done_without())
    ]
    if record.decisions.was_held(version):
        found.append(resolutions.replays_of(record, lake, version, before).lazy())
    numbers = [rows.select("source_row") for rows in found]
    return pl.concat(numbers).unique().collect().to_series() if numbers else pl.Series(dtype=pl.Int64)
