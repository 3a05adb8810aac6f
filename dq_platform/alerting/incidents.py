"""What is wrong with a dataset now. Rules that only advise are no incident, except drift by default."""

from collections.abc import Iterator

from dq_platform.gate.rulebook import DEMOTED
from dq_platform.model.alerts import Incident, Severity
from dq_platform.model.dataset import Dataset
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import counted
from dq_platform.model.records import QUARANTINE, TABLE_CHANGED
from dq_platform.quarantine.rows import open_quarantine
from dq_platform.record.dataset_record import Record
from dq_platform.record.table_checks import ways_to_settle
from dq_platform.status.obligations import UNCHECKED
from dq_platform.status.state import State
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table

BLOCKED, OVER_CEILING, STALE, APPROVAL, SUSPECT = "blocked", "over_ceiling", "stale", "awaiting_approval", "suspect"
UNSETTLED, STOPPED, DRIFT = "unsettled", "stopped", "drift"
UNFIT = "table"
"""The subject of a `stopped` incident that only a look at the table finds."""
FROM_STATE = (STOPPED, UNSETTLED, TABLE_CHANGED, BLOCKED, OVER_CEILING, STALE, APPROVAL, SUSPECT, DEMOTED, DRIFT)


def about(dataset: Dataset, kind: str, severity: Severity, summary: str, subject: str = "") -> Incident:
    """An incident for a dataset's owner."""
    return Incident(dataset.name, kind, severity, dataset.owner, summary, subject)


def in_state(dataset: Dataset, record: Record, state: State) -> Iterator[Incident]:
    """The incidents that a state shows. A held version is one until it is dealt with, whatever has come since."""
    held: dict[str, str] = {}
    for each in Timeline.read(record, dataset.table_mode).held if state.held else ():
        if (reason := state.reasons.get(each.id)) and not (reason == TABLE_CHANGED and state.table_change):
            held[reason if reason in (OVER_CEILING, APPROVAL) else BLOCKED] = f"{each.source} is held. {each.message}"
    if expired := [each["version"] for each in state.overrides if each["expired"]]:
        held.setdefault(BLOCKED, f"The override of version {expired[0]} has expired, and its rows are still served.")
    if state.state in ("blocked", "suspect") and BLOCKED not in held and record.acts.halted_by():
        held[BLOCKED] = f"The breaker is open. `dq resume {dataset.name}` closes it."
    for kind, summary in held.items():
        pages = kind == OVER_CEILING or (kind == BLOCKED and dataset.tier == 1)
        yield about(dataset, kind, "page" if pages else "ticket", summary)
    if state.table_change:
        ways = f"To settle that, {ways_to_settle(dataset.name, state.table_change)}."
        severity: Severity = "page" if dataset.tier == 1 else "ticket"
        yield about(dataset, TABLE_CHANGED, severity, f"Nothing is added to it, because {state.table_change}. {ways}")
    # A recheck follows a parent's change at once, so waiting for one is no news.
    if owed := [each for each in state.owed if each["kind"] != UNCHECKED]:
        dismiss = f"`dq dismiss {dataset.name} {owed[0]['version']} --reason REASON` accepts that."
        yield about(dataset, UNSETTLED, "ticket", f"It is not good, because {owed[0]['why']}. {dismiss}")
    if state.overdue:
        yield about(dataset, STALE, "page", "New data is overdue, by its freshness rule.")
    if state.state == SUSPECT:
        yield about(dataset, SUSPECT, "ticket", f"It is suspect: {state.why}. `dq impact` shows the way back.")
    for rule in dataset.assertions:
        if state.advising.get(rule.name) == DEMOTED:
            summary = f"{rule.name} was wrong too often, and only advises until it is promoted again."
            yield Incident(dataset.name, DEMOTED, "ticket", rule.owner or dataset.owner, summary, rule.name)
        for run in (each for each in state.drifting if each["rule"] == rule.name):
            summary = (
                f"{rule.name} has failed since version {run['versions'][0]}: {run['detail']}. Nothing is held. If the "
                f"data has really changed, `dq rules accept {dataset.name} {rule.name} --reason REASON` accepts that."
            )
            yield Incident(dataset.name, DRIFT, "ticket", rule.owner or dataset.owner, summary, rule.name)


def of_stopped(declared: Declarations, name: str) -> Incident:
    """The incident of a dataset that errors in the YAML have stopped. Only the owner of the errors is paged."""
    is_own = isinstance(declared.load(name), str)
    summary = f"It takes no data, because {'its YAML' if is_own else 'the YAML of a dataset that it depends on'}"
    owner = declared.outlines[name].owner
    return Incident(
        name, STOPPED, "page" if is_own else "ticket", owner, f"{summary} has errors. `dq lint` lists them."
    )


def of_refused(dataset: Dataset, why: str, subject: str = "") -> Incident:
    """The incident of a dataset that takes no data, although its YAML has no errors."""
    return about(dataset, STOPPED, "page", f"It takes no data. {why.rstrip('.')}.", subject)


def of_unfit(table: Table) -> Iterator[Incident]:
    """The incident of a table that cannot follow a change to its declaration."""
    try:
        table.check_fit()
    except UsageError as refusal:
        yield of_refused(table.dataset, str(refusal), UNFIT)


def in_quarantine(table: Table) -> Iterator[Incident]:
    """The incident of rows that are open in quarantine."""
    if found := open_quarantine(table):
        codes = ", ".join(sorted({code for code, _, _ in found}))
        summary = f"{counted(sum(rows for _, rows, _ in found), 'row')} in quarantine: {codes}."
        yield about(table.dataset, QUARANTINE, "ticket", f"{summary} `dq quarantine {table.dataset.name}` shows them.")
