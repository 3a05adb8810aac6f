"""Finds the quarantined orphans whose parent has arrived, so that they can be replayed.

Each row is tried this way once. So a replay that a person has dismissed or retracted does not come back by itself.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from dq_platform.checks.references import Parent
from dq_platform.ingest.prior_data import StoredPriorData, basis
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.assertions.identity import References
from dq_platform.model.columns import ROW
from dq_platform.model.dataset import Dataset
from dq_platform.model.error_texts import described
from dq_platform.model.errors import Undecided, Unreadable
from dq_platform.model.records import QUARANTINE, READ_AGAIN, REPLAY, Version
from dq_platform.project import Project
from dq_platform.quarantine import exporting, replaying, resolutions
from dq_platform.quarantine.spelling import rows_to_export
from dq_platform.readers import exports
from dq_platform.record.memos import Memos
from dq_platform.status import rules
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.reading import scan_of
from dq_platform.validation.validator import parent_of

FILE_NAME = "orphans.csv"
_LOOKED = "orphans"


def _references(dataset: Dataset) -> list[References]:
    enforcing = (rule for rule in dataset.assertions if dataset.action_of(rule) != "advise")
    return [rule for rule in enforcing if isinstance(rule, References) and dataset.table_mode.keeps_rows]


def may_have_some(table: Table) -> bool:
    """Whether a table has a reference, and any quarantined rows of promoted versions."""
    return bool(_references(table.dataset) and table.record.files.promoted([QUARANTINE]))


def unserved_replays(table: Table, only_waiting: bool = False) -> list[Version]:
    """The earlier replays of orphans that are not served, or only those that have yet to meet the gate."""
    timeline = Timeline.read(table.record, table.mode)
    among = timeline.waiting if only_waiting else [each for each in timeline.versions if not each.promoted]
    found = (
        table.record.versions.get(each.id) for each in among if each.source == FILE_NAME and each.message != READ_AGAIN
    )
    return [each for each in found if each.kind == REPLAY]


def _waiting(table: Table, dataset: Dataset) -> pl.DataFrame:
    """The open rows of promoted versions that have failed nothing but references, and have not been tried again."""
    codes = [rule.error_code for rule in _references(dataset)]
    if not (codes and table.record.files.promoted([QUARANTINE])):
        return pl.DataFrame()
    promoted = [each.version for each in table.record.decisions.promotions()]
    rows = rows_to_export(table, QUARANTINE).filter(pl.col("source_file_id").is_in(promoted), resolution="open")
    found = rows.filter(pl.col("errors").list.eval(pl.element().is_in(codes)).list.all()).collect()
    for earlier in unserved_replays(table) if len(found) else ():
        if all((table.lake.root / file.path).size() is not None for file in earlier.files):
            tried = resolutions.origins(dataset, Delivery.of(earlier, table.lake.root))
            found = found.join(tried, resolutions.ROW_ID, "anti", maintain_order="left")
    whole = [id for id in found["source_file_id"].unique() if not replaying.declared_since(table, QUARANTINE, id)]
    return found.filter(pl.col("source_file_id").is_in(whole))


def is_due(project: Project, name: str) -> bool:
    """Whether a dataset has orphans in quarantine, and a parent has changed since they were last looked for."""
    dataset, memos = project.dataset(name), Memos(project.database, _LOOKED)
    if not _references(dataset) or memos.all().get(name) == (now := basis(project, dataset)):
        return False
    if is_idle := _waiting(project.table(name), rules.in_force(project, name).dataset).is_empty():
        memos.update({name: now})
    return not is_idle


def _with_parents(project: Project, table: Table, dataset: Dataset, rows: pl.DataFrame, file: Path) -> pl.DataFrame:
    """Those of the rows that every reference now finds a parent for. They are read as a replay would read them."""
    exporting.export(rows.lazy(), table, file, {})
    delivery = Delivery(file.name, [DeliveredFile(file.name, Location(str(file)))], "orphans", now := clock.now(), now)
    prior = StoredPriorData(project, table)
    with (
        project.compute(dataset.name) as compute,
        compute.open(compute.local_engine_for(file.stat().st_size)) as engine,
    ):
        typed = found = scan_of(dataset, delivery, prior, engine, compute).rows().stored()
        for meaning in (rule.meaning(dataset.slots) for rule in _references(dataset)):
            parent = (
                Parent(dataset.slots, table.rows()) if meaning.dataset == dataset.name else parent_of(meaning, prior)
            )
            missing = parent.lacking(engine, meaning, typed)
            found = found.derive(meaning.sought).join(missing, missing.fields, "anti").only(*typed.fields)
        return rows.filter(pl.int_range(1, pl.len() + 1).is_in(found.only(ROW).collect()[ROW.value].implode()))


def _next_to_replay(project: Project, table: Table, dataset: Dataset, rows: pl.DataFrame, file: Path) -> pl.DataFrame:
    """Rows of several versions may not be readable as one file, as with two currency signs. They then go in turn."""
    with suppress(Unreadable):
        return _with_parents(project, table, dataset, rows, file)
    for (version,), own in rows.group_by("source_file_id", maintain_order=True):
        try:
            if len(found := _with_parents(project, table, dataset, own, file)):
                return found
        except Unreadable as error:  # they stay open, and must not stop new deliveries; `dq replay` says why
            project.log("orphans_not_retried", dataset.name, str(version), logging.WARNING, error=described(error))
    return rows.clear()


@contextmanager
def ready(project: Project, table: Table) -> Iterator[Location | None]:
    """Gives an export of the orphans whose parents are there now, or None. It needs the dataset's lock."""
    dataset, now = rules.in_force(project, table.dataset.name).dataset, basis(project, table.dataset)
    with tempfile.TemporaryDirectory(prefix="dq-replay-") as folder:
        rows, file = _waiting(table, dataset), Path(folder, FILE_NAME)
        try:
            rows = _next_to_replay(project, table, dataset, rows, file) if len(rows) else rows
        except Undecided:
            rows = rows.clear()
        if len(rows):
            exporting.export(rows.lazy(), table, file, {exports.REPLAY: now})
        else:
            Memos(project.database, _LOOKED).update({dataset.name: now})
        yield Location(str(file)) if len(rows) else None
