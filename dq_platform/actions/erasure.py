"""`dq erase`: takes some subjects' rows out of every place that we write, and keeps them from coming back."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dq_platform.authority import Authority
from dq_platform.erasure import key, searching
from dq_platform.erasure.finding import Holdings
from dq_platform.erasure.searching import Searched
from dq_platform.erasure.subjects import Subjects
from dq_platform.ingest import erasing, landing
from dq_platform.ingest.runner import Runner
from dq_platform.insights import purging
from dq_platform.model import acts
from dq_platform.model.errors import UsageError
from dq_platform.project import Project
from dq_platform.record.acts import Acts, dropped_as
from dq_platform.record.dataset_record import Record
from dq_platform.record.erasures import Found, SubjectDigests
from dq_platform.record.table_checks import ways_to_settle
from dq_platform.sinks import shipping
from dq_platform.status.filling import unfilled
from dq_platform.tables.base import Table
from dq_platform.validation.erased import Erased


@dataclass(frozen=True)
class Erasure:
    """What an erasure has done."""

    found: Found
    remarks: list[str]


def _refuse_if_watched(table: Table) -> None:
    if table.dataset.is_watched:
        raise UsageError(f"{table.dataset.name} is a watched table. Its rows are its owner's to delete.")


def would_erase(project: Project, table: Table, subjects: Subjects) -> Found:
    """The rows that erasing these subjects would take. It writes nothing."""
    _refuse_if_watched(table)
    with Holdings.of(project, table) as holdings:
        return holdings.find(Erased(any_key := secrets.token_bytes(32), subjects.digests(any_key)))[0]


def erase(runner: Runner, subjects: Subjects, reason: str) -> Erasure:
    """Erases the subjects from the lake. Sinks and insights follow from the record."""
    project, record, root = runner.project, runner.record, runner.project.declared.root
    authority, remarks = Authority.over(project, runner.name), []
    _refuse_if_watched(runner.table)
    landing.refuse_an_old_name(project, runner.name)
    if searching.is_mentioned(subjects.texts, reason):
        raise UsageError("The reason has a subject's value, and would keep it for good. Give the request's number.")
    with record.lock():
        authority.require(acts.ERASE, reason)
        if change := runner.recover():
            raise UsageError(f"Nothing was erased, because {change}. First {ways_to_settle(runner.name, change)}.")
        if not key.key_for_all(root, record.erasures):
            key.make_key(root)
            remarks.append(f"Made the key {key.KEY_FILE}. Keep it, and give it to every machine, as {key.VARIABLE}.")
        secret = key.key_of(root)
        assert secret
        with Holdings.of(project, runner.table) as holdings:
            found, *with_them = holdings.find(Erased(secret, subjects.digests(secret)))
        own, changes, keys = (
            [(list(names), sorted(it)) for names, it in each.digests(secret).items()] for each in (subjects, *with_them)
        )
        stored = SubjectDigests(
            erasing.new_token(), key.check_of(secret), own, changes, None, keys, record.versions.began()
        )
        try:
            key.remember(root, runner.name, stored)
            for act in Acts(project.database, runner.name).of(acts.RENAME):  # an older backup has it under that name
                key.remember_copy(root, act.detail["from"], stored)
        except OSError:
            remarks.append(f"{key.LEDGER} cannot be written, so erase them again after restoring an older backup.")
        with project.database.writing():
            record.erasures.add_subjects(stored)
            record.erasures.add_found(stored.token, found)
            authority.record(acts.ERASE, reason, detail={"subjects": subjects.count, "rows": found.count})
        runner.recover()
    return Erasure(found, remarks)


def sinks_behind(runner: Runner) -> list[str]:
    """Brings the sinks up to date, from the table that answers for the dataset. Says which are not."""
    project, table = runner.project, runner.table
    with runner.record.lock():
        answering = (
            project.table(runner.name, old.schema_v) if (old := unfilled(table.dataset, table.record)) else table
        )
        sent = shipping.catch_up(project, answering, table.dataset.sinks)
    return (shipping.failures(runner.name, sent) or "").splitlines()


def search_again(runner: Runner, subjects: Subjects, delete_files: bool) -> Searched:
    """Looks for the subjects everywhere. With `delete_files`, the files in bronze that still have them are deleted."""
    project, record, lake = runner.project, runner.record, runner.table.lake.root
    with record.lock(), Holdings.of(project, runner.table) as holdings:
        found = searching.search(holdings, key.erased_in(project.declared.root, record.erasures), subjects)
        doomed = [it for it in found.unwritable if delete_files and it.relative_to(lake).startswith("bronze/")]
        for file in doomed:
            record.erasures.note_bronze(file.relative_to(lake), None)
            file.delete()
    return replace(found, unwritable=[file for file in found.unwritable if file not in doomed], deleted=doomed)


def out_of_reach(project: Project, name: str) -> Iterator[str]:
    """The places that may have the rows, and that the platform cannot change."""
    dataset, record = project.dataset(name), project.record(name)
    yield "the source, and files that people have exported or copied"
    yield "backups; `dq restore` erases the rows again if it is run where this was"
    if not project.lake.root.is_local:
        yield "old versions of objects, if the lake's bucket keeps them"
    if project.insights.publications():
        yield "messages that have been sent, and the keys by which later ones tell consumers what to remove"
    declared = {sink.identity for sink in dataset.sinks}
    sent = record.shipments.sinks()
    for label in sorted({label for sink, label in sent.items() if sink not in declared}):
        yield f"the sink {label}, as it was declared before"
    dropped = [Record(project.database, each) for each in dropped_as(project.database, name)]
    sent = {sink: label for old in dropped for sink, label in old.shipments.sinks().items()}
    for label in sorted({label for sink, label in sent.items() if sink not in declared}):
        yield f"the sink {label} of the earlier {name}, which was dropped; declare it here to have it emptied"
    former = (sink for each in (record, *dropped) for sink in purging.former_sinks(project, each.dataset))
    yield from (f"the sink {sink}, as it was declared before" for sink in dict.fromkeys(former))
    for other in sorted(project.declared.downstream_of(name)):
        yield f"the dataset {other}, which needs an erasure of its own"
