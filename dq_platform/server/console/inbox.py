"""What waits for a steward."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from dq_platform.gate.gate import OVERRIDABLE
from dq_platform.gate.rulebook import DEMOTED, PROBATION
from dq_platform.gate.state import State
from dq_platform.history import backfill, rule_life
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import written_duration
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.judging import rules_in_force
from dq_platform.pipeline.standing.states import states_of
from dq_platform.pipeline.stewardship import authority

_MOST_HOLDS = 10
_SPANS = (timedelta(hours=4), timedelta(days=1), timedelta(days=2), timedelta(days=7))


@dataclass(frozen=True)
class Item:
    kind: str
    dataset: Dataset
    about: Any
    acts: list[str]
    """What can be done about it as things stand."""
    may_act: bool
    more: int = 0
    """Further held versions, which show once these are dealt with."""


def spans(longest: timedelta) -> list[str]:
    return [written_duration(span) for span in (*(span for span in _SPANS if span < longest), longest)]


def may_act(context: Context, rule: str | None = None) -> bool:
    return context.actor is not None and authority.may_act(context, rule)


def busy(site: Site, names: Collection[str]) -> list[tuple[str, State]]:
    """The highest tier first."""
    found = [
        (name, now)
        for name, now in states_of(site, names).items()
        if now.held or now.overrides or {PROBATION, DEMOTED}.intersection(now.advising.values())
    ]
    return sorted(found, key=lambda each: (site.project.datasets[each[0]].tier, each[0]))


def items(context: Context, now: State) -> Iterator[Item]:
    dataset, allowed = context.dataset, may_act(context)
    standings = {each.id: each for each in context.ledger.standings()}
    held = [standings[id] for id in now.held[:_MOST_HOLDS]]
    for each in held:
        waits = each.reason == "awaiting_approval"
        acts = (
            ["approve"] * waits + ["override"] * (each.reason in OVERRIDABLE) + ["dismiss"] * (not dataset.is_watched)
        )
        more = len(now.held) - len(held) if each is held[-1] else 0
        yield Item("approval" if waits else "held", dataset, each, acts, allowed, more)
    for override in now.overrides:
        yield Item(
            "override", dataset, override | {"source": standings[override["version"]].source}, ["override"], allowed
        )
    for name, life in rules_in_force.book_of(context).lives.items():
        if life.status in (PROBATION, DEMOTED):
            found = backfill.so_far(context, life)
            needs_answer = rule_life.needs_answer(context, life, found)
            acts = [] if found.unjudged else ["confirm"] if needs_answer else ["promote"]
            acts += ["withdraw"] * (life.status == PROBATION)
            yield Item("rule", dataset, {"life": life, "found": found}, acts, may_act(context, name))
