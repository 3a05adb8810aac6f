"""How things stand: a dataset's state from the record, and the index that saves working it out again."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from dq_platform.gate.exposure import exposures, last_sound
from dq_platform.gate.rulebook import ENFORCING
from dq_platform.gate.state import Signs, State, derive_state
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError, NotFound
from dq_platform.model.fields import suggestion
from dq_platform.pipeline import shipping
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.judging import freshness, rules_in_force
from dq_platform.pipeline.standing import suspicion
from dq_platform.pipeline.standing.partitions import Partition
from dq_platform.pipeline.standing.suspicion import INSIGHT, Mark, Window
from dq_platform.record.insight_record import Build
from dq_platform.record.state_index import Entry, StateIndex

# While data is late, the state says by how much.
_WHILE_LATE = timedelta(minutes=1)


def coverage(dataset: Dataset) -> dict[str, Any]:
    """A column is covered if more than its type is enforced: it is required, or an enforcing rule reads it."""
    slots = dataset.slots
    enforcing = [rule for rule in dataset.assertions if dataset.action_of(rule) != "advise"]
    read = {slot.index for slot in slots.used_by(*(part for rule in enforcing for part in rule.meaning(slots).reads))}
    bare = [slot.name for slot in slots if not (slot.required or slot.index in read)]
    total = len(list(slots))
    return {"columns": total, "covered": total - len(bare), "uncovered": bare, "enforcing_rules": len(enforcing)}


def _why_suspect(window: Window, mark: Mark) -> str:
    version = mark.exposure.promotion.version
    if mark.built_on is None:
        return f"version {version} is inside the corruption window of {window.rule}"
    return (
        f"version {version} was built on {mark.built_on} during the corruption window of {window.dataset}.{window.rule}"
    )


def _overrides(context: Context, waived: Collection[int]) -> dict[int | None, Act]:
    """The last for each of these arrivals, unless the version has passed since."""
    last = {act.arrival: act for act in context.ledger.acts(acts.OVERRIDE, acts.VINDICATED)} if waived else {}
    return {arrival: act for arrival, act in last.items() if arrival in waived and act.kind == acts.OVERRIDE}


def derive(context: Context, now: datetime, part: Partition | None = None) -> tuple[State, datetime | None]:
    """With the moment at which time alone would change it."""
    context.require_its_mode()
    book = rules_in_force.book_of(context)
    context = rules_in_force.judging_by(context, book)
    dataset, ledger = context.dataset, context.ledger
    commits = ledger.commits()
    shown, standings = exposures(commits, dataset.appends), ledger.standings(with_served=True)
    served = {each.promotion.arrival for each in shown if not each.end}
    marked = suspicion.marks_on(context.site, dataset.name)
    if part:
        standings = list(filter(part.concerns, standings))
        marked = [each for each in marked if each[1].exposure.promotion.arrival in part.arrivals]
    suspect = [(window, mark) for window, mark in marked if not mark.exposure.end]
    overrides = _overrides(context, {each.arrival for each in standings if each.waived and each.promoted})
    expired = [arrival for arrival, act in overrides.items() if act.expires_at and act.expires_at <= now]
    timely = [each.verdict for each in freshness.rulings_at(context, now) if each.action == "degrade"]
    timely = [] if part and part.is_past else timely

    signs = Signs(
        _why_suspect(*suspect[0]) if suspect else None,
        ledger.halted_by() is not None,
        next((act.version for act in ledger.unfinished_retractions()), None),
        next((overrides[arrival].version for arrival in expired if arrival in served), None),
        timely,
        next((act.version for act in ledger.gaps()), None),
    )
    troubled = {*filter(None, expired), *(mark.exposure.promotion.arrival for _, mark in marked)}
    sound = last_sound(commits, shown, troubled | suspicion.once_bad(context.site, dataset.record))
    # Vacuum may have taken files that this version needs.
    if sound and (vacuum := ledger.last_act(acts.VACUUM)):
        is_kept = sound[0].delta_version >= vacuum.detail["before"] or sound[0].delta_version in vacuum.detail["kept"]
        sound = sound if is_kept else None
    state = replace(
        derive_state(standings, dataset.appends, signs),
        last_known_good=sound[1].version if sound else None,
        delta_version=(ledger.watched_pin(sound[1].version) if dataset.is_watched else sound[0].delta_version)
        if sound
        else None,
        suspect=list(dict.fromkeys(mark.exposure.promotion.version for _, mark in suspect)),
        overrides=[
            {"version": act.version, "actor": act.actor, "reason": act.reason, "expired": arrival in expired}
            | {"expires_at": act.expires_at and act.expires_at.isoformat()}
            for arrival, act in overrides.items()
            if arrival in served
        ],
        coverage=coverage(dataset),
        advising={name: life.status for name, life in book.lives.items() if life.status != ENFORCING},
        sinks_behind=shipping.behind(context),
    )
    turns = [*(act.expires_at for act in overrides.values()), *freshness.deadlines(dataset, timely)]
    turns += [now + _WHILE_LATE] if state.overdue else []
    return state, min((moment for moment in turns if moment and moment > now), default=None)


def _not_known(dataset: Dataset, error: Exception) -> State:
    why = str(error).rstrip(".") if isinstance(error, DqError) else f"its state cannot be worked out ({error!r})"
    return State("unknown", why, None, coverage=coverage(dataset))


def _look_up(site: Site, names: Collection[str]) -> tuple[dict[str, Entry], dict[str, State]]:
    project = site.project
    declarations = {name: project.declaration_of(name) for name in names}
    entries, now = StateIndex(site.database).entries({name: project.upstream_of(name) for name in names}), clock.now()
    return entries, {
        name: State(**stored) for name in names if (stored := entries[name].state(declarations[name], now))
    }


def indexed_states(site: Site, names: Collection[str]) -> dict[str, State]:
    """Those that need not be worked out."""
    return _look_up(site, names)[1]


def states_of(site: Site, names: Collection[str]) -> dict[str, State]:
    entries, found = _look_up(site, names)
    for name in (name for name in names if name not in found):
        with site.database.reading():
            try:
                found[name], until = derive(site.of(name), now := clock.now())
            except sa.exc.SQLAlchemyError:
                raise
            except Exception as error:  # one dataset must not take the others' states, and their alerts, with it
                found[name] = _not_known(site.project.dataset(name), error)
                continue
        if not site.database.is_replica:
            declaration = site.project.declaration_of(name)
            with suppress(sa.exc.DBAPIError):  # a reader may have no right to write
                StateIndex(site.database).store(name, entries[name], declaration, asdict(found[name]), now, until)
    return {name: found[name] for name in names}


def state_of(context: Context) -> State:
    return states_of(context.site, [context.dataset.name])[context.dataset.name]


def rebuild(site: Site) -> int:
    StateIndex(site.database).clear()
    return len(states_of(site, site.project.datasets))


def insight_state(site: Site, table: str, build: Build | None = None) -> State:
    """By default, as it is served."""
    build = build or site.insights.served()
    if not build or table not in build.tables:
        raise NotFound(f"No insight table '{table}' has been built{suggestion(table, build.tables if build else [])}")
    version, built = f"build {build.id}", build.tables[table]
    for window in suspicion.windows(site):
        if sources := suspicion.marked_tables(site, window, suspicion.marks(site, window), build).get(table):
            why = f"it was built on {', '.join(sources)} during the corruption window of {window.dataset}.{window.rule}"
            return State("suspect", why, version, suspect=[version])
    for name, now in states_of(site, [name for name in built.datasets if name in site.project.datasets]).items():
        pin = build.inputs[name]
        retracted = (c for c in site.of(name).ledger.commits() if c.retracts and c.delta_version > pin.delta_version)
        if pin.record != site.project.dataset(name).record:
            return State("degraded", f"it read a table of {name} that a new schema_v has left behind", version)
        if next(retracted, None) or (now.delta_version or 0) < pin.delta_version:
            return State("degraded", f"it read rows of {name} that are no longer known to be good", version)
    return State("good", "it was built on inputs that had passed the gate", version, version, built.delta_version)


def state_of_table(site: Site, name: str, partition: str | None = None) -> State:
    """A dataset, or `insight.NAME`."""
    if partition is not None:
        part = Partition.of(context := site.of(name), partition)
        state = derive(context, clock.now(), part)[0]
        is_absent = state.state == "good" and not part.is_served
        return replace(state, state="unknown", why=f"no row of {partition} is served") if is_absent else state
    if name.startswith(INSIGHT):
        return insight_state(site, name.removeprefix(INSIGHT))
    return states_of(site, [name])[name]
