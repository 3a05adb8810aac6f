"""Versions without a key that were condemned for having the same rows as another."""

from collections.abc import Collection, Iterable

from dq_platform.model.records import DUPLICATE_ROW
from dq_platform.quarantine import resolutions
from dq_platform.tables.base import Table


def holders(table: Table, versions: Collection[str], before: int | None = None) -> set[str]:
    """Those of these promoted versions that answer for their rows: they were no duplicates, or have been replayed."""
    record = table.record
    promotions = record.decisions.promotions(before, list(versions)) if versions else []
    copies = {
        each.version for each in promotions if DUPLICATE_ROW in record.judgements.get(each.judgement).report.errors
    }
    if copies:
        copies -= set(
            resolutions.every(record, table.lake, before).select("source_file_id").unique().collect().to_series()
        )
    return {each.version for each in promotions} - copies


def would_double(table: Table, versions: Iterable[str]) -> set[str]:
    """Those of these versions whose rows another one serves, or would serve first if all were replayed together."""
    record, found, taken = table.record, set[str](), set[str]()
    for promotion in record.decisions.promotions(versions=list(versions)):
        report = record.judgements.get(promotion.judgement).report
        if DUPLICATE_ROW not in report.errors or not report.digest:
            continue
        known = record.digests.starting(f"{report.digest.partition('-')[0]}-")
        alike = {id for id, digests in known.items() if digests & known[promotion.version]} - {promotion.version}
        (found if alike & taken or holders(table, alike) else taken).add(promotion.version)
    return found
