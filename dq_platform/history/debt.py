"""What has been put off, by owner and age, and how each team is doing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

from dq_platform.gate.rulebook import DEMOTED, PROBATION
from dq_platform.history.accuracy import accuracy
from dq_platform.model import clock
from dq_platform.model.fields import counted
from dq_platform.project import Project
from dq_platform.quarantine.rows import open_quarantine
from dq_platform.record.overview import Overview
from dq_platform.status import rules, windows
from dq_platform.status.index import states_of
from dq_platform.status.state import State

PATIENCE = timedelta(days=30)
NOBODY = "(no owner)"


@dataclass(frozen=True)
class Debt:
    """One thing that has been put off."""

    owner: str
    dataset: str
    kind: str
    since: datetime
    detail: str


def _of_dataset(
    project: Project, name: str, state: State, first: datetime | None, had_quarantine: bool
) -> Iterator[Debt]:
    dataset, now = project.dataset(name), clock.now()

    def debt(kind: str, since: datetime, detail: str, owner: str | None = None) -> Debt:
        return Debt(owner or dataset.owner or NOBODY, dataset.name, kind, since, detail)

    for each in state.overrides:
        if each["expired"]:
            yield debt(
                "expired override",
                datetime.fromisoformat(each["expires_at"]),
                f"version {each['version']} is still served",
            )
    for each in state.owed:
        yield debt(each["kind"].replace("_", " "), datetime.fromisoformat(each["since"]), each["why"])
    lives = rules.in_force(project, name).book.lives if state.advising else {}
    for rule, life in lives.items():
        if life.status == DEMOTED:
            yield debt("demoted rule", life.since, f"{rule} only advises", life.rule.owner)
        elif life.status == PROBATION and now - life.since > PATIENCE:
            yield debt("long probation", life.since, f"{rule} has been neither promoted nor withdrawn", life.rule.owner)
    old = project.record(name).files.set_aside_before(now - PATIENCE) if had_quarantine else set()
    if old and (found := open_quarantine(project.table(name), old)):
        rows, since = sum(rows for _, rows, _ in found), min(since for _, _, since in found)
        yield debt("old quarantine", since, f"{counted(rows, 'row')} open for over {PATIENCE.days} days")
    bare = state.coverage["uncovered"] if dataset.tier == 1 else []
    if (bare or not dataset.assertions) and first:
        yield debt(
            "coverage gap", first, f"only the type of {', '.join(bare)} is enforced" if bare else "it has no assertions"
        )


def debts(project: Project, names: Collection[str]) -> list[Debt]:
    """The debts of these datasets, by owner and oldest first."""
    overview, found = Overview(project.database), list[Debt]()
    firsts, quarantined = overview.first_arrivals(), overview.with_quarantine(clock.now() - PATIENCE)
    for name, state in states_of(project, names).items():
        record = project.dataset(name).record
        found += _of_dataset(project, name, state, firsts.get(record), record in quarantined)
    for window in windows.windows(project.database):
        if window.dataset in names:
            owner = project.dataset(window.dataset).owner or NOBODY
            found.append(
                Debt(owner, window.dataset, "open window", window.opening.at, f"{window.rule}: {window.opening.reason}")
            )
    return sorted(found, key=lambda each: (each.owner, each.since, each.dataset))


def owed_by(project: Project, owner: str | None) -> list[Debt]:
    """One team's debts, or everyone's. A rule may have another owner than its dataset."""
    names = [
        name
        for name, dataset in project.datasets.items()
        if owner in (None, dataset.owner or NOBODY, *(rule.owner for rule in dataset.assertions))
    ]
    return [each for each in debts(project, set(names)) if owner in (None, each.owner)]


@dataclass(frozen=True)
class Scorecard:
    """How one team's datasets and rules are doing."""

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


def teams_of(project: Project) -> dict[str, list[str]]:
    """The datasets of each owner."""
    teams = defaultdict(list)
    for name, dataset in project.datasets.items():
        teams[dataset.owner or NOBODY].append(name)
    return dict(sorted(teams.items()))


def scorecards(project: Project, teams: Mapping[str, Collection[str]]) -> list[Scorecard]:
    """The scorecards of these teams, each given with its datasets."""
    owed = Counter(each.owner for each in debts(project, {name for names in teams.values() for name in names}))
    with project.database.reading():
        return [_scorecard(project, team, names, owed[team]) for team, names in teams.items()]


def _scorecard(project: Project, team: str, names: Collection[str], owed: int) -> Scorecard:
    states = states_of(project, names).values()
    columns, covered = (sum(state.coverage[part] for state in states) for part in ("columns", "covered"))
    scores = [accuracy(project.dataset(name), project.record(name)) for name in names]
    verdicts, wrong = sum(each.verdicts for each in scores), sum(each.wrong for each in scores)
    real = (w for w in windows.windows(project.database, also_closed=True) if w.dataset in names and not w.is_void)
    delays = [
        window.opening.at - spans[0][0][0].arrived_at
        for window in real
        if (spans := windows.spans(project.database, window))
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
