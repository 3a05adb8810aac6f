"""The rows of a version that must not be served as they came, because of what has happened to them since."""

from collections.abc import Collection, Iterable, Iterator

import polars as pl

from dq_platform.lake.layout import Lake
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import CONDEMNED, DUPLICATE_KEY, DUPLICATE_ROW, REPLACED_ROW, Numbering
from dq_platform.quarantine import resolutions
from dq_platform.record.dataset_record import Record


def _numbers(found: Iterable[pl.LazyFrame]) -> pl.Series:
    return pl.concat([pl.Series(dtype=pl.Int64), *(it.select("source_row").collect().to_series() for it in found)])


def _fits(record: Record, version: str, now: Numbering, corrected: pl.Series) -> bool:
    """Whether a table last numbered a version so. Raises Unreadable if it did not, and has corrected rows of it."""
    fits = all(each.fits(now) for each in record.judgements.numberings(version)[-1:])
    if len(corrected) and not fits:
        raise Unreadable(
            "It reads as other rows now, so it is not known which were corrected. Retract the corrections first."
        )
    return fits


def _corrected(record: Record, lake: Lake, version: str, leaving: Collection[str] = ()) -> pl.Series:
    standing = ~pl.col("resolved_by").is_in([*record.acts.retractions(), *leaving])
    return _numbers([resolutions.every(record, lake).filter(standing, source_file_id=version)])


def _condemned(other: Record, lake: Lake, version: str, is_read_again: bool) -> Iterator[pl.LazyFrame]:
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


def in_another_table(
    other: Record, lake: Lake, version: str, now: Numbering, leaving: Collection[str], is_read_again: bool = False
) -> pl.Series:
    """The rows of a version that a table has corrected, or that may be copies of rows which it has retracted."""
    if not _fits(other, version, now, corrected := _corrected(other, lake, version, leaving)):
        return corrected
    return pl.concat([corrected, _numbers(_condemned(other, lake, version, is_read_again))])


def replaced_rows(record: Record, lake: Lake, version: str, now: Numbering, before: int | None = None) -> pl.Series:
    """The numbers of the rows that a replay has taken, or that were corrected or retracted under another `schema_v`."""
    others = [each for each in record.siblings() if each.versions.content(version)]
    found = [in_another_table(other, lake, version, now, record.replays_done_without()) for other in others]
    if others and not record.judgements.numberings(version):  # an export from there may have been replayed here
        corrected_here = _corrected(record, lake, version)
        for other in others:
            _fits(other, version, now, corrected_here)
    if record.decisions.was_held(version):
        taken = resolutions.replays_of(record, lake, version, before)["source_row"]
        found += [taken] * _fits(record, version, now, taken)
    return pl.concat(found).unique() if found else pl.Series(dtype=pl.Int64)
