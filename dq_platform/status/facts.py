"""Reads from the record what a status depends on."""

from datetime import datetime

from dq_platform.model import acts, clock
from dq_platform.model.assertions.identity import References
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError
from dq_platform.model.modes import Append, Merge
from dq_platform.model.row_identity import RowIdentity
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.acts import acts_anywhere
from dq_platform.record.dataset_record import Record
from dq_platform.record.verdicts import StoredVerdict
from dq_platform.status import rules, suspicion, windows
from dq_platform.status.filling import lacking
from dq_platform.status.obligations import Evidence, Parent
from dq_platform.status.status import Facts, Status, status_from
from dq_platform.status.timeline import Timeline


def require_its_mode(dataset: Dataset, record: Record) -> None:
    """Refuses to read a record under another mode or key, since what is served and owed follows from those."""
    was, now = record.decisions.mode(), dataset.table_mode
    if was and was != now and (was.name, now.name) != (Append.name, Merge.name):
        raise dataset.refusal(f"{dataset.name} has been served in {was.name} mode, and is now declared as {now.name}")
    served_by = now.keeps_rows and record.other_row_identity(declared := RowIdentity.of(dataset))
    if served_by and (how := served_by.other_key(declared)):
        raise dataset.refusal(f"{dataset.name} {how}")


def why_refused(project: Project, name: str) -> str | None:
    """Why a dataset's record cannot be read under today's declaration, if it cannot."""
    try:
        require_its_mode(project.dataset(name), project.record(name))
    except UsageError as refusal:
        return str(refusal)
    return None


def timeline_of(project: Project, name: str) -> Timeline:
    """What has become of each version of a dataset."""
    return Timeline.read(project.record(name), project.dataset(name).table_mode)


def _name_taken_over(record: Record) -> datetime | None:
    """When a dataset was last renamed to a name that another one has had."""
    renames, name = record.acts.renames(), record.dataset
    if not (own := [each.at for each in renames if each.dataset == name]):
        return None
    left = (*renames, *acts_anywhere(record.database, acts.DROP))
    return own[-1] if any(each.detail["from"] == name != each.dataset for each in left) else None


def _parent(project: Project, record: Record, timeline: Timeline, rule: References) -> Parent:
    theirs = project.record(rule.parent)
    judged = record.verdicts.judgements_that_met(rule.name, rule.version)
    judged |= {each.judgement for each in timeline.unretracted if each.rewrites}
    check = theirs.table_checks.last()
    is_their_key = {it.lower() for it in rule.targets} == {
        f"{rule.parent}.{name}".lower() for name in project.dataset(rule.parent).key
    }
    # Rows that a retraction brings back have not been looked up since later changes took their place.
    revivals = [each.id for each in timeline.decisions if each.retracts and each.effect]
    if (
        rule.parent == record.dataset and timeline.mode.updates_rows
    ):  # a parent that came with it may have been outdated
        revivals += [each.decision.id for each in timeline.commits[-1:]]
    past = Timeline.read(theirs)
    if project.dataset(rule.parent).source.type == "table":  # it is read as it is now, whatever the gate has said
        revivals += [each.id for each in past.decisions if not each.promoted]
        revivals += [note.detail["decision"]] if (note := theirs.notes.last(notes.RELIED_ON)) else []
    if theirs.siblings():  # rows that met another of the parent's tables have not been looked up in this one
        revivals += record.decisions.last_that_met_another(rule.parent, project.dataset(rule.parent).schema_v)
    if taken_over := _name_taken_over(theirs):  # nor have those that met another dataset of its name
        revivals += [each.id for each in timeline.unretracted if each.at < taken_over]
    last_loss = max([past.last_loss(is_their_key), *revivals])
    return Parent(
        f"{theirs.record}@{taken_over}" if taken_over else theirs.record,
        last_loss,
        judged,
        bool(check and check.change),
    )


def _evidence(project: Project, in_force: Dataset, record: Record, timeline: Timeline) -> Evidence:
    enforcing = [rule for rule in in_force.assertions if in_force.action_of(rule) in ("quarantine", "block")]
    newest = timeline.unretracted[-1:]
    # A version that brought no rows leaves none in doubt, once another has followed it.
    doubted = [
        each.judgement
        for each in timeline.unretracted
        if each.doubt and (each in newest or record.judgements.get(each.judgement).report.rows["valid"])
    ]
    verdicts: dict[int, list[StoredVerdict]] = {id: [] for id in doubted}
    for verdict in record.verdicts.on(*doubted):
        verdicts[verdict.judgement].append(verdict)
    parents = {
        rule.name: _parent(project, record, timeline, rule) for rule in enforcing if isinstance(rule, References)
    }
    recheck = record.findings.last_recheck() if parents else None
    failing = record.findings.failing(enforcing, found := record.findings.all())
    return Evidence(in_force.name, enforcing, verdicts, found, recheck, parents, failing)


def read_facts(project: Project, in_force: Dataset) -> Facts:
    """Reads the facts about a dataset, which is given with the rules that are in force."""
    record = project.record(in_force.name)
    with project.database.reading():
        require_its_mode(in_force, record)
        timeline = Timeline.read(record, in_force.table_mode)
        has_windows = bool(windows.windows(project.database, also_closed=True))
        return Facts(
            timeline,
            _evidence(project, in_force, record, timeline),
            suspicion.marks_on(project, in_force.name, record.record) if has_windows else [],
            windows.once_bad(project.database, record.record) if has_windows else (),
            record.acts.halted_by(),
            [promotion.version for _, promotion in record.unfinished_retractions()],
            record.table_checks.all(),
            record.notes.last(notes.VACUUM),
            {sink.label: record.shipments.position(sink.identity) for sink in in_force.sinks},
            bool(record.erasures.unfinished()),
            lacking(in_force, record),
        )


def status_of(project: Project, name: str, now: datetime | None = None) -> Status:
    """Reads a dataset's record, and works out its status."""
    return status_from(read_facts(project, rules.in_force(project, name).dataset), now or clock.now())
