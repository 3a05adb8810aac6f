"""The cards of insight tables that are not good, or whose sinks are behind."""

from collections.abc import Iterator
from functools import partial

from dq_platform.authority import Authority
from dq_platform.history.debt import NOBODY
from dq_platform.insights import withdrawing
from dq_platform.project import Project
from dq_platform.server.acts import insight_tables
from dq_platform.server.acts.call import Call
from dq_platform.server.console.inbox import Item, Step, or_why_not
from dq_platform.status import suspicion
from dq_platform.status.index import insight_state, states_of
from dq_platform.status.windows import INSIGHT

_TO_MEND = "Mend the model or its data, and then build it again. What dbt printed is in the lake, in `logs/dbt.log`."


def _may_clear(project: Project, table: str) -> list[Authority]:
    """The authority over each window that marks the table."""
    marking = suspicion.marks_on_insight(project, table, project.insights.served()[table])
    return [Authority(project, window.declaration(project.declared)) for window, _ in marking]


def of(project: Project, name: str, also: str = "") -> list[Item]:
    """The card of one table, if it needs one. `also` is a further thing that building it again would mend."""
    now = insight_state(project, table := name.removeprefix(INSIGHT))
    says = [f"It is {now.state}: {now.why}."] * (now.state != "good")
    says += [f"The sink {sink} does not have its newest rows." for sink in now.sinks_behind] + [also] * bool(also)
    says += (unemptied := withdrawing.sink_notices(project, table))
    if not says:
        return []
    inputs = insight_tables.inputs_of(project, name)
    states = states_of(project, [each for each in inputs if each in project.datasets])
    awaited = [each for each in inputs if each not in states or states[each].state != "good"]
    says += [_TO_MEND] * (table in project.insights.withheld() and not awaited)

    # The two acts may belong to different teams. Whoever may do only one is offered that one.
    offers: list[tuple[Step, bool]] = []
    owners: list[str | None] = []
    if unemptied or not awaited:
        label = "Catch up" if now.state == "good" or awaited else None
        rebuild = Step.of(project, Call(act="rebuild", dataset=name), label)
        offers.append((rebuild, insight_tables.authority_over(project, name).may_act()))
        owners += insight_tables.owners_of(project, name)
    if now.suspect:
        needed = _may_clear(project, table)
        offers.append((Step.of(project, Call(act="clear", dataset=name)), all(it.may_act() for it in needed)))
        owners += [it.dataset.owner for it in needed]
    own = [step for step, may in offers if may and project.run.actor]
    owner = None if None in owners else " or ".join(map(str, dict.fromkeys(owners)))
    return [Item("insight", name, says, own or [step for step, _ in offers], bool(own), owner, about=awaited)]


def waiting(project: Project, owner: str | None, dataset: str | None) -> Iterator[Item]:
    """The cards of the tables that are made from this owner's datasets or from this dataset, or of all."""
    for name in insight_tables.names(project):
        is_owners = not owner or owner in (each or NOBODY for each in insight_tables.owners_of(project, name))
        if is_owners and (not dataset or dataset in insight_tables.inputs_of(project, name)):
            yield from or_why_not(name, partial(of, project, name))
