"""Answers for the state of datasets and insights, through the index that saves working it out again."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from dq_platform.checks.freshness import deadlines
from dq_platform.gate.rulebook import ENFORCING
from dq_platform.gate.rulings import asks_more
from dq_platform.model import clock
from dq_platform.model.dataset import Dataset
from dq_platform.model.error_texts import described
from dq_platform.model.errors import DqError, NotFound, UsageError
from dq_platform.model.fields import fingerprint, suggestion
from dq_platform.model.records import Ruling
from dq_platform.model.watched_sources import WatchedSource
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.insight_record import Build, Pin
from dq_platform.record.state_index import IndexEntry, StateIndex
from dq_platform.status import drift_standings, freshness, rules, suspicion
from dq_platform.status.advice import failing_advice
from dq_platform.status.facts import read_facts, timeline_of
from dq_platform.status.partitions import Partition
from dq_platform.status.rules import RulesInForce
from dq_platform.status.state import State, state_from
from dq_platform.status.status import Status, status_from
from dq_platform.status.timeline import Timeline
from dq_platform.status.windows import INSIGHT

if TYPE_CHECKING:
    from dq_platform.tables.base import Table

# While data is late, the state says by how much.
_WHILE_LATE = timedelta(minutes=1)


def coverage(dataset: Dataset) -> dict[str, Any]:
    """Counts the columns of which more than the type is enforced, as required or by an enforcing rule."""
    slots = dataset.slots
    enforcing = [rule for rule in dataset.assertions if dataset.action_of(rule) != "advise"]
    read = {slot.index for slot in slots.used_by(*(part for rule in enforcing for part in rule.meaning(slots).reads))}
    bare = [slot.name for slot in slots if not (slot.required or slot.index in read)]
    total = len(list(slots))
    return {"columns": total, "covered": total - len(bare), "uncovered": bare, "enforcing_rules": len(enforcing)}


def _watched_pin(table: "Table", timeline: Timeline, version: str) -> int | None:
    """A watched table's compactions are sightings of the version before them, and move its number on."""
    from dq_platform.tables.watched.base import WatchedTable  # other states need no Polars

    assert isinstance(table, WatchedTable)
    record = table.record
    newest, own = record.versions.last_sighting(), record.versions.last_sighting(version=version)
    # A table that was made again has another id, and its numbers mean other data.
    if not (newest and own and newest.version.split("-v")[0] == version.split("-v")[0]):
        return None
    # The same rows may have been judged again since, by stricter rules, or be another table's at a new address.
    if own.origin != table.origin or not [each for each in timeline.versions if each.id == version][-1].promoted:
        return None
    number, gone = own.stamp.partition(":")[0], record.notes.of(notes.PIN_GONE)
    pin = int(number) if number.lstrip("-").isdecimal() else None
    return None if any(each.detail == {"pin": pin, "version": version} for each in gone) else pin


def _why_unjudged(project: Project, dataset: Dataset) -> str | None:
    """Why the last look at a watched table does not answer for its declaration, if it does not."""
    record = project.record(dataset.name)
    if not (isinstance(dataset.source, WatchedSource) and (seen := record.versions.last_sighting())):
        return None
    with suppress(UsageError):  # a reader need not have the variables
        if seen.origin != dataset.source.origin(project.declared.root):
            return "its source has changed, and that table has not been judged"
    promotion = record.decisions.last_promotion()
    standard = promotion and record.judgements.get(promotion.judgement).report.standard
    is_outdated = standard and asks_more(dataset, standard)
    return "its columns or rules have changed, and the table has not been judged by them" if is_outdated else None


@dataclass(frozen=True)
class Derived:
    """A dataset's state at one moment, with what it follows from."""

    state: State
    until: datetime | None
    """When time alone would change it."""
    status: Status
    rules: RulesInForce
    freshness: list[Ruling]


def derive(project: Project, name: str, now: datetime, partition: str | None = None) -> Derived:
    """Works out a dataset's state from the record."""
    in_force, record = rules.in_force(project, name), project.record(name)
    dataset, facts = in_force.dataset, read_facts(project, in_force.dataset)
    part = None if partition is None else Partition.of(dataset, record, facts.timeline, partition)
    status = part.narrowed(status_from(part.marked(facts), now)) if part else status_from(facts, now)
    rulings = [] if part and part.is_past else freshness.rulings_at(dataset, record.deliveries, now)
    timely = [each.verdict for each in rulings if each.action == "degrade"]
    advising = {name: life.status for name, life in in_force.book.lives.items() if life.status != ENFORCING}
    state = replace(state_from(name, status, timely), coverage=coverage(dataset), advising=advising)
    state = replace(state, drifting=list(drift_standings.drifting(project, dataset)))
    if dataset.is_watched and state.last_known_good:
        kind = dataset.source.type
        pin = (
            _watched_pin(project.table(name), facts.timeline, state.last_known_good)
            if kind in ("delta", "iceberg")
            else None
        )
        state = replace(
            state, delta_version=pin if kind == "delta" else None, snapshot_id=pin if kind == "iceberg" else None
        )
    if state.state == "good" and (why := _why_unjudged(project, dataset)):
        state = replace(state, state="unknown", why=why)
    if part and state.state == "good" and not part.is_served:
        state = replace(state, state="unknown", why=f"no row of {partition} is served")
    if advice := failing_advice(dataset, in_force.book, record, status.timeline):
        hint = f", but {', '.join(advice)} {'fail, and only advise' if len(advice) > 1 else 'fails, and only advises'}"
        state = replace(state, advice=advice, why=state.why + hint * (state.state == "good"))
    expiries = [each.override.expires_at for each in facts.timeline.promoted if each.override]
    turns = [*expiries, *deadlines(dataset.assertions, timely), *([now + _WHILE_LATE] if state.overdue else [])]
    until = min((moment for moment in turns if moment and moment > now), default=None)
    # An edited rule goes on looking in its earlier parent during probation, and nothing tells when that one changes.
    if not dataset.consulted <= project.declared.upstream_of(name):
        until = now
    return Derived(state, until, status, in_force, rulings)


class NotKnown(State):
    """A state that could not be worked out, and so says nothing of holds or of what is owed."""


def _not_known(dataset: Dataset, error: Exception) -> State:
    why = (
        str(error).rstrip(".") if isinstance(error, DqError) else f"its state cannot be worked out: {described(error)}"
    )
    return NotKnown("unknown", why, None, coverage=coverage(dataset))


def _entries(project: Project, names: Collection[str]) -> dict[str, IndexEntry]:
    return StateIndex(project.database).entries({name: project.declared.upstream_of(name) for name in names})


def _look_up(project: Project, names: Collection[str]) -> tuple[dict[str, IndexEntry], dict[str, State]]:
    declarations = {name: project.declared.declaration_of(name) for name in names}
    now, entries = clock.now(), _entries(project, names)
    return entries, {
        name: State(**stored) for name in names if (stored := entries[name].state(declarations[name], now))
    }


def indexed_states(project: Project, names: Collection[str]) -> dict[str, State]:
    """The states of these datasets that the index has, and that need not be worked out."""
    return _look_up(project, names)[1]


def change_stamps(project: Project, names: Collection[str]) -> dict[str, str]:
    """A stamp for each dataset that changes with its record, its YAML and those upstream. It loads none of them."""
    return _stamps(project, _entries(project, names))


def _stamps(project: Project, entries: dict[str, IndexEntry]) -> dict[str, str]:
    outlines, shared = project.declared.outlines, fingerprint(project.settings.model_dump_json())
    return {
        name: fingerprint(
            [shared, entry.generation, entry.reach]
            + [outlines[it].digest for it in (name, *sorted(project.declared.upstream_of(name))) if it in outlines]
        )
        for name, entry in entries.items()
    }


def _store(project: Project, name: str, seen: IndexEntry, derived: Derived, now: datetime) -> None:
    if not project.database.is_replica:
        # A reader may have no right to write, and a dataset upstream may have errors in its YAML.
        with suppress(sa.exc.DBAPIError, DqError):
            declaration = project.declared.declaration_of(name)
            StateIndex(project.database).store(name, seen, declaration, asdict(derived.state), now, derived.until)


def stamped(project: Project, name: str) -> tuple[str, Derived]:
    """A dataset's change stamp, and then its state. That goes into the index too, for whoever asks next."""
    entries, now = _entries(project, [name]), clock.now()
    _store(project, name, entries[name], derived := derive(project, name, now), now)
    return _stamps(project, entries)[name], derived


def states_of(project: Project, names: Collection[str]) -> dict[str, State]:
    """The states of these datasets. Those that had to be worked out are put in the index."""
    entries, found = _look_up(project, names)
    for name in (name for name in names if name not in found):
        with project.database.reading():
            try:
                derived = derive(project, name, now := clock.now())
                found[name] = derived.state
            except sa.exc.SQLAlchemyError:
                raise
            except Exception as error:  # one dataset must not take the others' states, and their alerts, with it
                found[name] = _not_known(project.dataset(name), error)
                continue
        _store(project, name, entries[name], derived, now)
    return {name: found[name] for name in names}


def state_of(project: Project, name: str) -> State:
    """The state of one dataset."""
    return states_of(project, [name])[name]


def rebuild(project: Project) -> int:
    """Empties the index and fills it again. Returns the number of datasets."""
    StateIndex(project.database).clear()
    return len(states_of(project, project.datasets))


def insight_state(project: Project, table: str) -> State:
    """The state of an insight table: that of its rows, and then whether newer ones are being kept from it."""
    served, withheld = project.insights.served(), project.insights.withheld()
    why = withheld[table].why.replace("The ", "the ", 1) if table in withheld else None
    if not (build := served.get(table)):
        if why:
            return State("blocked", f"it is withheld, and has never been served: {why}", None)
        raise NotFound(f"No insight table '{table}' has been built{suggestion(table, served)}")
    now = replace(state_of_rows(project, table, build), sinks_behind=_sinks_behind(project, table, build))
    inputs = states_of(project, [it for it in build.tables[table].datasets if it in project.datasets])
    now = replace(now, newer_inputs=[it for it in inputs if _is_newer(project, it, inputs[it], build.inputs[it])])
    if build.tables[table].emptied:
        cause = "; ".join(f"{name} is {read.state}" for name, read in inputs.items() if read.state != "good") or why
        once = f" once this is mended: {cause}" if cause else ""
        return replace(now, why=f"{now.why}. `dq insights` fills it again{once}")
    if now.state != "good":
        return replace(now, why=f"{now.why}, and newer rows are withheld: {why}") if why else now
    keeps = f"it keeps the rows of build {build.id}"
    if why:
        return replace(now, state="blocked", why=f"{keeps}, because newer ones are withheld: {why}")
    for name, read in inputs.items():
        if read.state != "good":
            return replace(now, state="degraded", why=f"{keeps}, and is not built again while {name} is {read.state}")
    if now.newer_inputs:
        return replace(now, why=f"{now.why}, and lacks the newest rows of {', '.join(now.newer_inputs)}")
    return now


def _is_newer(project: Project, name: str, now: State, pin: Pin) -> bool:
    """Delta versions alone would not tell, since a compaction moves them on."""
    if project.dataset(name).is_watched:
        return now.last_known_good not in (None, pin.version)
    return any(each.delta_version > pin.delta_version for each in timeline_of(project, name).commits)


def _sinks_behind(project: Project, table: str, build: Build) -> dict[str, int]:
    """A sink is sent the whole table, so it lacks one shipment at most."""
    sinks = project.settings.insights.sinks.get(table, []) if project.settings.insights else []
    copied = {sink.label: project.insights.last_copied(table, sink.identity) for sink in sinks}
    return {label: 1 for label, last in copied.items() if not last or last.decision != build.id}


def state_of_rows(project: Project, table: str, build: Build) -> State:
    """Whether the rows that one build gave an insight table are still known to be good."""
    version, built = f"build {build.id}", build.tables[table]
    if built.emptied:
        return State("blocked", f"it has been emptied, because {built.emptied}", version)
    if stopped := next(filter(project.declared.why_stopped, built.datasets), None):
        return State("unknown", f"it read {stopped}, which errors in the YAML have stopped", version)
    if gone := next((name for name in built.datasets if name not in project.datasets), None):
        return State("unknown", f"it read {gone}, which is not declared", version)
    for window, sources in suspicion.marks_on_insight(project, table, build):
        why = f"it was built on {', '.join(sources)} during the corruption window of {window.dataset}.{window.rule}"
        return State("suspect", why, version, suspect=[version])
    for name, now in states_of(project, built.datasets).items():
        pin, commits = build.inputs[name], timeline_of(project, name).commits
        is_rewritten = any(each.decision.rewrites and each.delta_version > pin.delta_version for each in commits)
        if pin.record != project.dataset(name).record:
            return State("degraded", f"it read a table of {name} that a new schema_v has left behind", version)
        if is_rewritten or now.delta_version is None or now.delta_version < pin.delta_version:
            return State("degraded", f"it read rows of {name} that are no longer known to be good", version)
    return State("good", "it was built on inputs that had passed the gate", version, version, built.delta_version)


def state_of_table(project: Project, name: str, partition: str | None = None) -> State:
    """The state of a dataset, of one of its partitions, or of `insight.NAME`."""
    if partition is not None:
        return derive(project, name, clock.now(), partition).state
    return insight_state(project, name.removeprefix(INSIGHT)) if name.startswith(INSIGHT) else state_of(project, name)
