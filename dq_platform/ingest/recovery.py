"""Brings the record and silver together again: after a crash between them, or another program's commit."""

import logging

from dq_platform.ingest import erasing, leftovers
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.errors import DqError
from dq_platform.model.records import RETRACTED, Decision, Version
from dq_platform.project import Project
from dq_platform.quarantine import missing_rows
from dq_platform.quarantine.served_keys import ServedKeys
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import doubt_in
from dq_platform.record.table_checks import TableCheck
from dq_platform.record.versions import Arrival
from dq_platform.status.facts import require_its_mode
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table
from dq_platform.tables.inspection import Inspection
from dq_platform.tables.old_layout import move_held_files
from dq_platform.tables.silver import SilverTable


def _record_promotion(project: Project, table: Table, id: int, delta_version: int) -> bool:
    record = table.record
    if not (judgement := record.judgements.find(id)):
        return False
    decision = Decision(None, f"{judgement.report.rows['valid']:,} rows are served.")
    doubt = doubt_in(record.verdicts.rulings(judgement))
    record.decisions.add(
        [judgement], decision, table.mode, project.run.id, doubt, delta_version, table.effect_of(judgement)
    )
    table.clean_up(judgement.version, judgement.id)
    project.log("recovered", table.dataset.name, judgement.version)
    return True


def _note(project: Project, table: Table, found: Inspection, last: TableCheck | None) -> None:
    record = table.record
    if (known := record.known_delta_version()) is None:
        return
    if found.intact > known or found.change != (last and last.change):
        record.table_checks.add(TableCheck(max(known, found.intact), found.change))
        if found.change:
            project.log("table_changed", table.dataset.name, level=logging.ERROR, change=found.change)


def may_be_anothers(table: Table) -> bool:
    """Whether `recover` may find that a table does not belong to this state database. It needs no lock."""
    found = table.inspect()
    return bool(found and (found.is_lost or found.published or (found.change and found.intact < 0)))


def recover(project: Project, table: Table, thorough: bool = False) -> str | None:
    """Records what the table's log shows, and finishes what was begun. Returns what another program has changed.

    Call with the dataset's lock held. Every writer does so first, so only the last of our commits can be unrecorded.
    """
    record = table.record
    require_its_mode(table.dataset, record)
    last = record.table_checks.last()
    if not (found := table.inspect(thorough or bool(last and last.change))):
        return None
    if found.is_half_reprocessed and isinstance(table, SilverTable):
        table.store.restore(found.intact)
        found = table.inspect()
    if found.published and not _record_promotion(project, table, *found.published):
        found = Inspection(-1, "it was written under another state database", is_lost=True)
    if found.retracted is not None:
        _record_retraction(project, table, found.retracted)
    _note(project, table, found, last)
    if found.is_lost or (found.change and found.intact < 0):
        raise DqError(
            f"{table.location} does not belong to this state database: {found.change}. Restore the one or the other."
        )
    if not found.change:
        _upgrade(table)
        table.prepare()
        while unfinished := record.unfinished_retractions():
            version = unfinished[0][1].version
            remaining = [each for each in record.decisions.promotions() if each.version != version]
            _record_retraction(project, table, table.retract(version, remaining))
            table.settle()
        for token in record.erasures.unfinished():
            erasing.carry_out(project, table, token)
            recheck_keys(project, table, set())
            record.erasures.end(token)
    return found.change


def _upgrade(table: Table) -> None:
    """Gives a table of format 1 its statistics, and moves held files out of it and of the dataset's other tables."""
    for name in sorted(table.record.notes.with_old_layout(), key=lambda name: name == table.record.record):
        if name == table.record.record:
            table.settle()
        move_held_files(Record(table.record.database, name), table.lake)


def _record_retraction(project: Project, table: Table, delta_version: int) -> None:
    """The first unfinished one has reached the table."""
    record, unfinished = table.record, table.record.unfinished_retractions()
    act, name = unfinished[0][0], table.dataset.name
    promotions = [promotion for each, promotion in unfinished if each == act]
    # Before the decision, so that the state is never good without what this finds.
    recheck_keys(project, table, {each.arrival for each in promotions})
    decision = Decision.retracted_by(act.actor)
    judgements = [record.judgements.get(each.judgement) for each in promotions]
    effect = table.effect_of_keeping([each for each in record.decisions.promotions() if each not in promotions])
    with record.database.writing():  # so that the state is never good without a version that is to come again
        record.decisions.add(judgements, decision, table.mode, project.run.id, None, delta_version, effect)
        if act.detail.get(acts.COMES_AGAIN) and act.dataset == record.record:
            _arrive_again(project, record, record.versions.get(promotions[0].version))
    project.log(RETRACTED, name, act.version, logging.WARNING, delta_version=delta_version)


def _arrive_again(project: Project, record: Record, version: Version) -> None:
    why = "it is judged again, without the version that it replaces"
    record.acts.add([Act(acts.REINSTATE, acts.PLATFORM, why, clock.now(), version.id, version.arrival)])
    record.versions.add(version.id, None, Arrival(version.id, version.source, version.kind, project.run.id))


def recheck_keys(project: Project, table: Table, leaving: set[int]) -> None:
    """Finds what is missing or stale after rows have left silver. `leaving` are the arrivals that they came in."""
    with project.compute(table.dataset.name) as compute:
        if keys := ServedKeys.of(table, compute, leaving):
            timeline = Timeline.read(table.record, table.mode)
            missing_rows.update(keys, timeline, [each for each in timeline.promoted if each.arrival not in leaving])
            missing_rows.reopen(keys, timeline)
            leftovers.update(project, table, compute, leaving)
