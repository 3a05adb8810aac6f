"""What is wrong with a dataset now. Rules that only advise are never an incident."""

from collections.abc import Iterator

from dq_platform.gate.rulebook import DEMOTED
from dq_platform.gate.state import State
from dq_platform.model.alerts import Incident, Severity
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import counted
from dq_platform.model.records import QUARANTINE
from dq_platform.pipeline import browsing
from dq_platform.pipeline.context import Context

BLOCKED, OVER_CEILING, STALE, APPROVAL, SUSPECT = "blocked", "over_ceiling", "stale", "awaiting_approval", "suspect"
FROM_STATE = (BLOCKED, OVER_CEILING, STALE, APPROVAL, SUSPECT, DEMOTED)


def about(dataset: Dataset, kind: str, severity: Severity, summary: str, subject: str = "") -> Incident:
    return Incident(dataset.name, kind, severity, dataset.owner, summary, subject)


def in_state(context: Context, state: State) -> Iterator[Incident]:
    """A held version is an incident until it is dealt with, whatever has been promoted since."""
    dataset = context.dataset
    held: dict[str, str] = {}
    for each in context.ledger.standings() if state.held else ():
        if reason := state.reasons.get(each.id):
            held[reason if reason in (OVER_CEILING, APPROVAL) else BLOCKED] = f"{each.source} is held. {each.message}"
    if expired := [each["version"] for each in state.overrides if each["expired"]]:
        held.setdefault(BLOCKED, f"The override of version {expired[0]} has expired, and its rows are still served.")
    if state.state in ("blocked", "suspect") and BLOCKED not in held and context.ledger.halted_by():
        held[BLOCKED] = f"The breaker is open. `dq resume {dataset.name}` closes it."
    for kind, summary in held.items():
        pages = kind == OVER_CEILING or (kind == BLOCKED and dataset.tier == 1)
        yield about(dataset, kind, "page" if pages else "ticket", summary)
    if state.overdue:
        yield about(dataset, STALE, "page", "New data is overdue, by its freshness rule.")
    if state.state == SUSPECT:
        yield about(dataset, SUSPECT, "ticket", f"It is suspect: {state.why}. `dq impact` shows the way back.")
    for rule in dataset.assertions:
        if state.advising.get(rule.name) == DEMOTED:
            summary = f"{rule.name} was wrong too often, and only advises until it is promoted again."
            yield Incident(dataset.name, DEMOTED, "ticket", rule.owner or dataset.owner, summary, rule.name)


def in_quarantine(context: Context) -> Iterator[Incident]:
    if found := browsing.open_quarantine(context):
        codes = ", ".join(sorted({code for code, _, _ in found}))
        summary = f"{counted(sum(rows for _, rows, _ in found), 'row')} in quarantine: {codes}."
        yield about(
            context.dataset, QUARANTINE, "ticket", f"{summary} `dq quarantine {context.dataset.name}` shows them."
        )
