"""What a person can do about silver as a whole: undo or accept another program's change, or switch to a new table."""

import secrets

from dq_platform.authority import Authority
from dq_platform.ingest.recovery import recheck_keys
from dq_platform.ingest.runner import Runner
from dq_platform.model import acts
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import ACCEPTED, TABLE_CHANGED, Decision, Judgement, Report
from dq_platform.record import notes
from dq_platform.record.table_checks import LOST_FILE, ways_to_settle
from dq_platform.record.versions import Arrival, Content
from dq_platform.status.filling import lacking
from dq_platform.status.timeline import Timeline
from dq_platform.tables.silver import SilverTable


def _changed(runner: Runner, kind: str, reason: str) -> tuple[SilverTable, int, str]:
    """The table, the last Delta version that was intact, and what has happened since."""
    Authority.over(runner.project, runner.name).require(kind, reason)
    change, table, intact = runner.recover(thorough=True), runner.table, runner.record.known_delta_version()
    if not (change and isinstance(table, SilverTable) and intact is not None):
        raise UsageError(f"No other program has changed {runner.name}, so there is nothing to {kind}.")
    if change.startswith(LOST_FILE):
        raise UsageError(f"There is no commit to {kind}: {change}. Instead, {ways_to_settle(runner.name, change)}.")
    return table, intact, change


def undo(runner: Runner, reason: str) -> None:
    """Brings silver back to the rows that the record says are served."""
    with runner.record.lock():
        table, intact, change = _changed(runner, acts.UNDO, reason)
        table.check_restorable(intact)
        Authority.over(runner.project, runner.name).record(acts.UNDO, reason, detail={"change": change, "to": intact})
        table.store.restore(intact)
        runner.recover()


def switch(runner: Runner, reason: str) -> None:
    """Has the table of a new `schema_v` answer for its dataset, without the versions that it lacks."""
    record = runner.record
    with record.lock():
        if not (old := lacking(runner.table.dataset, record)):
            raise UsageError(f"No other table answers for {runner.name}, so there is nothing to switch from.")
        missed = {"schema_v": old.schema_v, "lacks": old.lacks}
        Authority.over(runner.project, runner.name).record(acts.SWITCH, reason, detail=missed)
        record.notes.add(notes.SWITCHED)


def accept(runner: Runner, reason: str) -> None:
    """Keeps silver as it is now. The change becomes a version, which sinks, insights and other datasets follow.

    Commit point: that version's decision.
    """
    record, run_id = runner.record, runner.project.run.id
    with record.lock():
        table, intact, change = _changed(runner, acts.ACCEPT, reason)
        table.check_adoptable()
        timeline, id = Timeline.read(record, table.mode), fingerprint([record.record, record.decisions.last_change()])
        arrival = Arrival(id, f"a change after Delta version {intact}", ACCEPTED, run_id)
        record.versions.add(id, None if record.versions.content(id) else Content(), arrival)
        version, token = record.versions.get(id), secrets.randbits(62)
        Authority.over(runner.project, runner.name).record(acts.ACCEPT, reason, version, detail={"change": change})
        delta_version, staged = table.adopt(id, token, [each.id for each in timeline.served])
        report = Report(read=sum(file.rows for file in staged))
        judgement = Judgement(token, id, version.arrival, run_id, "", report, record.decisions.newest_id())
        record.judgements.add(judgement, files=staged)
        # What came meanwhile must come after it, or a snapshot would be superseded.
        for each in (record.versions.get(each.id) for each in timeline.held if each.reason == TABLE_CHANGED):
            record.versions.add(each.id, None, Arrival(each.id, each.source, each.kind, run_id, each.stored_at))
        recheck_keys(runner.project, table, set())
        record.decisions.add(
            [judgement], Decision(None, "A person accepted it."), table.mode, run_id, None, delta_version
        )
        runner.recover()
        table.settle()
