"""`dq reprocess`: reads served versions again under today's YAML, and swaps them in all at once.

Commit point: one transaction in the state database, just after the Delta commit. If it does not come, the next writer
takes that commit back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import polars as pl

from dq_platform.authority import Authority
from dq_platform.checks.passes import row_bytes
from dq_platform.engines.base import BatchFrame, Engine
from dq_platform.expressions import tree, types
from dq_platform.gate.change_log import HOLDER
from dq_platform.ingest import promotion, rechecks, staging
from dq_platform.ingest.rereading import Reread, Rereading
from dq_platform.ingest.retroactive import PastVersion, as_promoted
from dq_platform.ingest.runner import Runner
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.columns import ROW, VERSION_COLUMN
from dq_platform.model.errors import UsageError
from dq_platform.model.progress import tracked
from dq_platform.model.records import ACCEPTED, COMPARISON
from dq_platform.model.row_identity import RowIdentity
from dq_platform.quarantine import resolutions
from dq_platform.record.drafts import NewIds
from dq_platform.record.table_checks import ways_to_settle
from dq_platform.status import rules, windows
from dq_platform.status.timeline import Timeline
from dq_platform.tables.silver import SilverTable

_COUNT = tree.column("counted", types.INTEGER)
# Joining holds several copies of what it reads.
_WEIGHT = 6


@dataclass(frozen=True)
class Reprocessed:
    """What reading versions again has found, and whether it is served."""

    versions: Sequence[Reread]
    rows: dict[str, int] = field(default_factory=dict)
    """How many of silver's rows are added, removed and changed."""
    columns: dict[str, int] = field(default_factory=dict)
    """In how many rows each column changes."""
    is_served: bool = False
    changes_keys: bool = False
    """The key or the order is read otherwise, which counts for deleted and set-aside rows too."""

    @property
    def held(self) -> Reread | None:
        """The version that the gate would hold, if there is one."""
        return next((each for each in self.versions if not each.decision.promoted), None)

    @property
    def changes_anything(self) -> bool:
        """Whether silver, or what becomes of some version's rows, would be any different."""
        reports = ((each.old.judgement.report, each.judgement.report) for each in self.versions)
        return (
            self.changes_keys
            or any(self.rows.values())
            or any(old.changes != new.changes or old.rows["valid"] < new.rows["valid"] for old, new in reports)
        )


def _chosen(runner: Runner, since: datetime | None) -> list[PastVersion]:
    """With one version go all that were served after it, since they were judged against its rows."""
    record, name = runner.record, runner.name
    timeline, served = (
        Timeline.read(record, runner.table.mode),
        runner.table.mode.in_effect(record.decisions.promotions()),
    )
    first = next((at for at, each in enumerate(served) if since is None or each.arrived_at >= since), len(served))
    if not (past := as_promoted(record, served[first:])):
        raise UsageError(f"{name} serves no version{' that has come since then' * bool(since)}.")
    for old in reversed(past):
        if old.version.kind == ACCEPTED or runner.table.lost_from_bronze(old.version):
            raise UsageError(
                f"Bronze does not have version {old.version.id}, of {old.version.arrived_at:%Y-%m-%d %H:%M}. "
                "Only what came after it can be read again, with --since."
            )
    if not timeline.mode.keeps_rows and (newer := [*timeline.held, *timeline.waiting]):
        raise UsageError(
            f"A newer snapshot, {newer[-1].id}, is not served yet. First run `dq run {name}`, or dismiss it."
        )
    declared = {rule.version for rule in rules.in_force(runner.project, name).dataset.assertions}
    for window in windows.windows(record.database):
        if window.dataset == name and window.opening.detail["version"] not in declared:
            raise UsageError(
                f"The corruption window of {window.rule} is open, and that rule has changed or gone, so it could not "
                "judge what is read now. Declare it as it was confirmed, or close the window first."
            )
    return past


def _differences(runner: Runner, old: SilverTable, new: SilverTable) -> tuple[dict[str, int], dict[str, int]]:
    """A row is known by its key or, without one, by where it came from."""
    slots = list(new.dataset.slots)
    identity = [new.dataset.slots[name].value for name in new.dataset.key] or [HOLDER, ROW]
    earlier = {slot.value: tree.column(f"earlier_{slot.index}", slot.spec.type) for slot in slots}
    differs = {
        tree.column(f"differs_{it.index}", types.INTEGER): ~tree.test("same", it.value, earlier[it.value])
        for it in slots
    }
    ours, theirs = ({file.name for file in each.store.files} for each in (new, old))

    def rows(engine: Engine, table: SilverTable, files: set[str]) -> BatchFrame:
        every = table.rows().reading(slots, numbered=True)
        return engine.table(replace(every, files=sorted(files), columns={**every.columns, VERSION_COLUMN: HOLDER}))

    def count(frame: BatchFrame) -> int:
        return int(frame.summary({_COUNT: tree.count_if(tree.TRUE)})[_COUNT])

    size = new.row_count() * row_bytes(slots) * _WEIGHT
    with runner.project.compute(runner.name) as compute, compute.open(compute.engine_for(size)) as engine:
        now, before = rows(engine, new, ours - theirs), rows(engine, old, theirs - ours)
        pairs = now.join(
            before.select({it: it for it in identity} | {earlier[it.value]: it.value for it in slots}),
            identity,
            "inner",
        )
        any_differs = tree.count_if(tree.any_of(list(differs.values())))
        found = pairs.summary({name: tree.count_if(it) for name, it in differs.items()} | {_COUNT: any_differs})
        added, removed = (
            count(one.join(other.only(*identity), identity, "anti")) for one, other in ((now, before), (before, now))
        )
    columns = {slot.name: int(found[name]) for slot, name in zip(slots, differs, strict=True) if found[name]}
    return {"added": added, "removed": removed, "changed": int(found[_COUNT])}, columns


def _still_holding(draft: Rereading, ids: NewIds) -> Iterator[Act]:
    """The overrides and dismissals that people have given, for the same versions and rows under their new ids."""
    record, now = draft.table.record, {each.old.promotion.arrival: each.judgement.arrival for each in draft.done}

    def again(act: Act, **changes: Any) -> Act:
        said = {} if act.actor == acts.PLATFORM else {"reason": f"{act.actor}, before it was read again: {act.reason}"}
        arrival = ids.arrivals[now[act.arrival or 0]]
        return replace(act, actor=acts.PLATFORM, at=clock.now(), arrival=arrival, **said | changes)

    yield from (again(each.override) for each in draft.done if each.override)
    findings = record.findings.all()
    last = {each.key: each for each in findings if each.id in ids.findings}.values()
    for act in (act for act in record.acts.of(acts.DISMISS) if act.arrival in now):
        accepted = [
            replace(it, arrival=now[it.arrival])
            for it in findings
            if f"{it.kind} {it.id}" in act.detail.get("owed", ())
        ]
        if same := [each for each in last if each.rows and any(it.covers(each) for it in accepted)]:
            yield again(act, detail={"owed": [f"{each.kind} {ids.findings[each.id]}" for each in same]})


def _serve(runner: Runner, draft: Rereading, reason: str, found: Reprocessed) -> None:
    project, table, name = runner.project, runner.table, runner.table.dataset.record
    for each in draft.done:
        id, own = each.old.version.id, draft.table.lake.resolutions(name, each.old.version.id)
        if own.size() or table.lake.resolutions(name, id).size():
            rows = own.scan_parquet().collect() if own.size() else pl.DataFrame(schema=resolutions.SCHEMA)
            (file := table.lake.resolutions(name, resolutions.read_again(id, each.judgement.id))).write_parquet(rows)
            file.sync()
        promotion.sync_files(draft.table, each.old.version, each.judgement)
    draft.is_served = True  # from here on, a failure may have come after the record has named the files
    delta_version = draft.store.commit()
    with project.database.writing():
        runner.record.acts.add(list(_still_holding(draft, draft.record.adopt(delta_version))))
        Authority.over(project, runner.name).record(
            acts.REPROCESS, reason, detail={"versions": len(draft.done), **found.rows}
        )
    for each in draft.done:
        staging.remove_superseded_files(table, each.judgement)
        table.clean_up(each.old.version.id, each.judgement.id)
    table.settle()


def _read_otherwise(table: SilverTable) -> RowIdentity | None:
    """The identity that the rows will have once all are read again, if their key or order is now read otherwise."""
    served_by = table.record.other_row_identity(declared := RowIdentity.of(table.dataset))
    if not (served_by and served_by.read_otherwise(declared)):
        return None
    if table.record.deliveries.last_promoted(COMPARISON):
        raise UsageError(
            f"The hard deletes of {table.dataset.name} name their keys as those were read before. Change the YAML "
            f"back, or set a new `schema_v` and fill that table with `dq run {table.dataset.name}`."
        )
    return replace(served_by, readings=declared.readings)


def reprocess(runner: Runner, since: datetime | None, reason: str | None) -> Reprocessed:
    """Reads the versions again. Without a reason it only finds what would change."""
    table, name = runner.table, runner.name
    if not isinstance(table, SilverTable):
        raise UsageError(f"{name} is a watched table, and has no bronze to read again.")
    with runner.record.lock():
        if reason is not None:
            Authority.over(runner.project, name).require(acts.REPROCESS, reason)
            rules.record_changes(runner.project, name)
        if change := runner.recover():
            raise UsageError(f"Nothing was read, because {change}. First {ways_to_settle(name, change)}.")
        identity = None if since else _read_otherwise(table)
        if not identity:
            table.check_fit()
        past = _chosen(runner, since)
        with Rereading.begin(runner.project, table) as draft:
            if identity:
                draft.table.record.keep_row_identity(identity)
            if (found := Reprocessed(list(tracked(draft.read(past), "Reading again", len(past))))).held:
                return found
            found = Reprocessed(found.versions, *_differences(runner, table, draft.table), changes_keys=bool(identity))
            if reason is None or not found.changes_anything:
                return found
            _serve(runner, draft, reason, found)
        rechecks.recheck(runner.project, name)
        return replace(found, is_served=True)
