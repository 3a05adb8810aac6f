"""Carries out the erasures that the record has and that are not done. Every step can be taken twice.

Commit point: the notes of the subjects and their rows, with the act. After a crash the next writer goes on from there.
"""

import logging
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from dq_platform.erasure import key, row_files, tombstones
from dq_platform.erasure.finding import Holdings
from dq_platform.erasure.row_files import SILVER, Doomed
from dq_platform.ingest.bronze import sha256_of
from dq_platform.ingest.prior_data import StoredPriorData
from dq_platform.model import acts
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import Numbering, Version
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.acts import Acts, dropped_as
from dq_platform.record.dataset_record import Record
from dq_platform.record.erasures import Found
from dq_platform.record.insight_record import INSIGHTS
from dq_platform.record.notes import Notes
from dq_platform.record.strays import Strays
from dq_platform.tables import delta
from dq_platform.tables.base import Table
from dq_platform.tables.forgetting import forget_deleted_files
from dq_platform.tables.log_copy import remove_copies
from dq_platform.tables.merge import MergeTable
from dq_platform.tables.silver import SilverTable
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.digest import digest_again
from dq_platform.validation.erased import Erased


def new_token() -> int:
    """A number for an erasure."""
    return secrets.randbits(62)


@contextmanager
def screening(project: Project, table: Table, version: Version, read: Numbering, rows: Sequence[int]) -> Iterator[None]:
    """Takes the rows of subjects who were erased before out of a later version's files in bronze.

    The block records the judgement, in the transaction that dooms the rows, as no later one can see what they were.
    """
    if not rows:
        yield
        return
    erasures, found = table.record.erasures, Found.of({}, {version.id: list(rows)}, {version.id: read})
    with project.database.writing():
        yield
        erasures.add_found(token := new_token(), found)
    with Holdings.of(project, table) as holdings:
        judgement = table.record.judgements.of(version)
        tombstones.write(holdings, token, found, judgement.id if judgement else 0)
        _from_bronze(holdings, found)
    erasures.end(token)
    if erasures.are_untouched(version):
        project.log("erased_rows_in_bronze", version.dataset, version.id, logging.WARNING)


def _with_keys(erased: Erased, table: Table, token: int) -> Erased:
    """Adds the keys that an erasure took whole. The changes that named its subjects may be later than the backup."""
    subjects = next(each for each in table.record.erasures.all()[0] if each.token == token)
    if subjects.dataset_began != table.record.versions.began():  # in another dataset, they are other people's
        return erased
    keys = {tuple(names): some for names, some in subjects.keys}
    more = {names: {*some, *erased.digests.get(names, ())} for names, some in keys.items()}
    return replace(erased, digests={**erased.digests, **more})


def carry_out(project: Project, table: Table, token: int) -> None:
    """Takes one erasure's rows out of every file that can be rewritten."""
    erasures, root = table.record.erasures, project.declared.root
    erased = key.erased_in(root, erasures)
    with Holdings.of(project, table) as holdings:
        if not (found := erasures.all()[1].get(token)):  # a restore has only said who
            erasures.add_found(token, found := holdings.find(_with_keys(erased, table, token))[0])
        tombstones.write(holdings, token, found)
        if token in erasures.tokens():
            doomed, tables = Doomed(table.dataset, erased, found.rows), holdings.tables
            tombstones.scrub(table, erased)
            row_files.scrub(doomed, found, [each.record for each in tables], table.lake)
            for each in (each for each in tables if isinstance(each, SilverTable)):
                _from_silver(project, each, doomed, found)
            for stray in holdings.strays():
                with holdings.opened(stray) as copy:
                    if not copy or copy.rows_of(erased, holdings.compute):
                        stray.delete()
        _from_bronze(holdings, found)
        _digest_again(holdings, found)
    table.lake.logs().remove()  # an error may quote any part of a row, in any form, so no search could clear them
    if token in erasures.tokens():
        project.key_indexes.remove(table.dataset.name)
        _from_dropped(project, table.dataset.name)
    for act in Acts(project.database, table.dataset.name).of(acts.RENAME):  # a killed rename leaves a copy
        remove_copies(table.lake.silver(act.detail["from"]).parent)  # as does a rename on another machine
        if not Record(project.database, act.detail["from"]).in_bronze():
            for folder in table.lake.folders_of(act.detail["from"]):
                folder.remove()
            project.key_indexes.remove(act.detail["from"])
    for scratch in (project.declared.home / "scratch").glob(f"{table.dataset.name}.*"):
        shutil.rmtree(scratch, ignore_errors=True)
    with project.compute(table.dataset.name):  # which clears what a killed run has left
        pass


def _from_dropped(project: Project, name: str) -> None:
    """Nothing tells whose rows a dropped dataset of this name had, so all that its sinks and insights keep must go."""
    if not dropped_as(project.database, name):
        return
    Strays(project.database, name).add([name])
    pins = sorted((it.delta_version, it.record) for build in project.insights.builds() for it in build.inputs.values())
    for record, newest in {record: at for at, record in pins if record.startswith(name + acts.DROPPED)}.items():
        Notes(project.database, INSIGHTS).add(notes.PURGE_DUE, record=record, delta_version=newest + 1)


def _from_silver(project: Project, table: SilverTable, doomed: Doomed, found: Found) -> None:
    record, store = table.record, table.store
    has_rows = bool(doomed.numbers.keys() & {"", *(each.version for each in record.decisions.all() if each.promoted)})
    if store.exists and has_rows:
        as_served = replace(doomed, numbers=found.rows_as(record.served_as(found.by_reading)))
        version = table.swap(*table.rewritten(store.files, as_served), delta.ERASE)
        effect = table.recounted() if isinstance(table, MergeTable) else None
        if project.insights.last_try() or project.lake.insights().children():
            Notes(project.database, INSIGHTS).add(notes.PURGE_DUE, record=record.record, delta_version=version)
        record.decisions.add_erasure(record.decisions.mode() or table.mode, project.run.id, version, effect)
    served = {table.location / file.name for file in store.files}
    files = row_files.files_of(table.lake, table.dataset.name, SILVER)
    others = [file for file in files if file.uri.startswith(f"{table.location.uri}/") and file not in served]
    if (old := [file for file, _ in row_files.holding(doomed, others)]) and has_rows:
        record.notes.add(notes.VACUUM, before=store.version, kept=[])
    for file in old:
        file.delete()
    forget_deleted_files(table.location)


def _from_bronze(holdings: Holdings, found: Found) -> None:
    lake = holdings.table.lake.root
    for id, each in ((each[1].id, each) for each in holdings.versions() if each[1].id in found.bronze):
        with holdings.as_found(each, found) as copy:
            for file, rewritten in (copy.without(found.bronze[id]) if copy else {}).items():
                holdings.table.record.erasures.note_bronze(file.relative_to(lake), rewritten.size())
                with file.replaced() as target:
                    sha256_of(rewritten, target)


def _digest_again(holdings: Holdings, found: Found) -> None:
    """A file without a key that is saved again now reads without the erased rows, and must still be known."""
    table, record = holdings.table, holdings.table.record
    prior = StoredPriorData(holdings.project, table)
    for each in record.decisions.promotions(versions=list(found.bronze)):
        if record.judgements.get(each.judgement).report.digest:
            delivery = Delivery.of(record.versions.get(each.version), table.lake.root)
            with suppress(Unreadable, FileNotFoundError):
                record.digests.add(
                    each.version, digest_again(table.dataset, prior, holdings.engine, holdings.compute, delivery)
                )
