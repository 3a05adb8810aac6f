"""Takes out of the record what an earlier release, or the time before a column was declared as pii, left of its values.

Commit point: each page of rows. It can be run again.
"""

from functools import partial
from itertools import islice
from typing import Any

import polars as pl

from dq_platform.checks.drift.profile import Profile
from dq_platform.ingest import salt
from dq_platform.lake.delivery import masks
from dq_platform.maintenance.inventory import all_records
from dq_platform.model.columns import PARTITION_COLUMNS
from dq_platform.model.dataset import Dataset, schema_of_record
from dq_platform.project import Project
from dq_platform.record import notes, redaction
from dq_platform.record.dataset_record import Record
from dq_platform.status.filling import unfilled
from dq_platform.tables.delta import DeltaStore

_FILES_LOOKED_AT = 20


def _is_private(dataset: Dataset, name: str) -> bool:
    return dataset.is_private(name) or any(it.spec.pii and it.name.lower() == name.lower() for it in dataset.slots)


def _measuring_pii(dataset: Dataset, record: Record) -> list[str]:
    """The versions of the rules whose measured values come from a column that is private today."""
    return [
        version
        for version, rule in record.judgements.definitions().items()
        if rule.get("type") in ("aggregate", "reconciles", "freshness")
        and _is_private(dataset, rule.get("column") or "")
    ]


def _has_left_its_partitions(project: Project, dataset: Dataset, record: Record) -> bool:
    """Whether a table no longer needs to know its files' partitions."""
    if record.record == dataset.record:
        return not (dataset.partition_by or DeltaStore(project.lake.silver(record.record)).partitions)
    answering = unfilled(dataset, project.record(dataset.name))
    return not (answering and answering.schema_v == schema_of_record(record.record))


def _was_partitioned_by_pii(project: Project, dataset: Dataset, record: Record) -> bool:
    """Whether the files' months are those of a pii column. An older table's record does not name the column."""
    lake, silver = project.lake.root, project.lake.silver(record.record)
    if not (listed := [(lake / it.path, it.partition) for _, it in record.files.staged() if it.partition]):
        return False
    listed += [(silver / it.name, it.partition) for it in DeltaStore(silver).files]
    present = ((file, partition) for file, partition in listed if partition.get("year") and file.size())
    fitting: set[str] | None = None
    for file, partition in islice(present, _FILES_LOOKED_AT):
        times = file.scan_parquet().select(pl.selectors.date() | pl.selectors.datetime())
        year, month = (int(partition[name] or 0) for name in PARTITION_COLUMNS)
        fits = times.select(((pl.all().dt.year() == year) & (pl.all().dt.month() == month)).all()).collect()
        names = {each.name for each in fits if each.all() and _is_private(dataset, each.name)}
        fitting = names if fitting is None else fitting & names
    return fitting is None or bool(fitting)  # with no file left, nothing needs the paths


def _clear_results(project: Project, dataset: Dataset, record: Record) -> None:
    """Deletes what was measured in a watched table's files before a column became pii. That costs one scan."""
    private, last = {it.name for it in dataset.slots if it.spec.pii}, record.notes.last(notes.RESULTS_CLEARED)
    if private != set(last.detail["columns"] if last else ()):
        project.lake.results(dataset.name).remove()
        record.notes.add(notes.RESULTS_CLEARED, columns=sorted(private))


def _redact(project: Project, record: Record) -> int:
    name = record.record.partition("@")[0]
    dataset = project.dataset(name) if name in project.datasets else None

    def redacted(stored: Any) -> Any:
        profile = Profile.from_json(stored).without_values_of(lambda it: bool(dataset and _is_private(dataset, it)))
        return profile.salted(secret).as_json()

    secret = salt.ensured(project)
    with record.lock():
        count = redaction.redact_profiles(project.database, record.record, redacted)
        if dataset:
            count += redaction.forget_measurements(project.database, record.record, _measuring_pii(dataset, record))
            hidden = partial(masks, is_private=dataset.is_private)
            count += redaction.mask_folders(project.database, record.record, hidden)
        if dataset and dataset.has_pii:
            redaction.note_pii(project.database, record.record)
        if dataset and dataset.is_watched:
            count += redaction.mask_partitions(project.database, record.record, partial(_is_private, dataset))
            _clear_results(project, dataset, record)
        is_unused = dataset and not dataset.is_watched and _has_left_its_partitions(project, dataset, record)
        if dataset and is_unused and _was_partitioned_by_pii(project, dataset, record):
            count += redaction.forget_partitions(project.database, record.record)
    return count


def redact(project: Project) -> int:
    """Redacts the records of all tables, and returns the number of rows that it changed."""
    count = redaction.forget_dbt_messages(project.database)
    if count := count + sum(_redact(project, record) for record in all_records(project.database)):
        redaction.drop_old_values(project.database)
    return count
