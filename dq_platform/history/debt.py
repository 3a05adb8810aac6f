"""What has been put off, by owner and age, and how each team is doing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

from dq_platform.gate.rulebook import DEMOTED, PROBATION
from dq_platform.gate.state import State
from dq_platform.history import rule_life
from dq_platform.model import clock
from dq_platform.model.fields import counted
from dq_platform.pipeline import browsing
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.judging import rules_in_force
from dq_platform.pipeline.standing import suspicion
from dq_platform.pipeline.standing.states import states_of
from dq_platform.record.overview import Overview

PATIENCE = timedelta(days=30)
NOBODY = "(no owner)"


@dataclass(frozen=True)
class Debt:
    owner: str
    dataset: str
    kind: str
    since: datetime
    detail: str


def _of_dataset(context: Context, state: State, first: datetime | None, had_quarantine: bool) -> Iterator[Debt]:
    dataset, now = context.dataset, clock.now()

    def debt(kind: str, since: datetime, detail: str, owner: str | None = None) -> Debt:
        return Debt(owner or dataset.owner or NOBODY, dataset.name, kind, since, detail)

    for each in state.overrides:
        if each["expired"]:
            yield debt(
                "expired override",
                datetime.fromisoformat(each["expires_at"]),
                f"version {each['version']} is still served",
            )
    lives = rules_in_force.book_of(context).lives if state.advising else {}
    for name, life in lives.items():
        if life.status == DEMOTED:
            yield debt("demoted rule", life.since, f"{name} only advises", life.rule.owner)
        elif life.status == PROBATION and now - life.since > PATIENCE:
            yield debt("long probation", life.since, f"{name} has been neither promoted nor withdrawn", life.rule.owner)
    old = context.files.set_aside_before(now - PATIENCE) if had_quarantine else set()
    if old and (found := browsing.open_quarantine(context, old)):
        rows, since = sum(rows for _, rows, _ in found), min(since for _, _, since in found)
        yield debt("old quarantine", since, f"{counted(rows, 'row')} open for over {PATIENCE.days} days")
    bare = state.coverage["uncovered"] if dataset.tier == 1 else []
    if (bare or not dataset.assertions) and first:
        yield debt(
            "coverage gap", first, f"only the type of {', '.join(bare)} is enforced" if bare else "it has no assertions"
        )


def debts(site: Site, names: Collection[str]) -> list[Debt]:
    """By owner, oldest first."""
    overview, found = Overview(site.database), list[Debt]()
    firsts, quarantined = overview.first_arrivals(), overview.with_quarantine(clock.now() - PATIENCE)
    for name, state in states_of(site, names).items():
        record = (context := site.of(name)).dataset.record
        found += _of_dataset(context, state, firsts.get(record), record in quarantined)
    for window in suspicion.windows(site):
        if window.dataset in names:
            owner = site.project.dataset(window.dataset).owner or NOBODY
            found.append(
                Debt(owner, window.dataset, "open window", window.opening.at, f"{window.rule}: {window.opening.reason}")
            )
    return sorted(found, key=lambda each: (each.owner, each.since, each.dataset))


def owed_by(site: Site, owner: str | None) -> list[Debt]:
    """A rule may have another owner than its dataset."""
    names = [
        name
        for name, dataset in site.project.datasets.items()
        if owner in (None, dataset.owner or NOBODY, *(rule.owner for rule in dataset.assertions))
    ]
    return [each for each in debts(site, set(names)) if owner in (None, each.owner)]


@dataclass(frozen=True)
class Scorecard:
    team: str
    datasets: int
    states: dict[str, int]
    coverage: float | None
    verdicts: int
    false_positive_rate: float | None
    advice: int
    """Failures of rules that only advise."""
    hours_to_detect: float | None
    """The median, from a window's first version to its confirmation."""
    debts: int


def teams_of(site: Site) -> dict[str, list[str]]:
    teams = defaultdict(list)
    for name, dataset in site.project.datasets.items():
        teams[dataset.owner or NOBODY].append(name)
    return dict(sorted(teams.items()))


def scorecards(site: Site, teams: Mapping[str, Collection[str]]) -> list[Scorecard]:
    owed = Counter(each.owner for each in debts(site, {name for names in teams.values() for name in names}))
    with site.database.reading():
        return [_scorecard(site, team, names, owed[team]) for team, names in teams.items()]


def _scorecard(site: Site, team: str, names: Collection[str], owed: int) -> Scorecard:
    states, contexts = states_of(site, names).values(), list(map(site.of, names))
    columns, covered = (sum(state.coverage[part] for state in states) for part in ("columns", "covered"))
    scores = list(map(rule_life.accuracy, contexts))
    verdicts, wrong = sum(each.verdicts for each in scores), sum(each.wrong for each in scores)
    real = (w for w in suspicion.windows(site, also_closed=True) if w.dataset in names and not w.is_void)
    delays = [
        window.opening.at - spans[0][0][0].arrived_at for window in real if (spans := suspicion.spans(site, window))
    ]
    return Scorecard(
        team=team,
        datasets=len(names),
        states=dict(Counter(state.state for state in states)),
        coverage=covered / columns if columns else None,
        verdicts=verdicts,
        false_positive_rate=wrong / verdicts if verdicts else None,
        advice=sum(each.advice for each in scores),
        hours_to_detect=round(median(delay / timedelta(hours=1) for delay in delays), 1) if delays else None,
        debts=owed,
    )
