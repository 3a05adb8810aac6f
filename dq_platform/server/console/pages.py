"""Each page's address, and what goes on it."""

from collections import Counter
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from dq_platform.alerting import absences, undelivered
from dq_platform.history.debt import NOBODY
from dq_platform.history.impact import DATASET
from dq_platform.project import Project
from dq_platform.quarantine.rows import open_quarantine
from dq_platform.server import listings
from dq_platform.server.api import Cursor, Filter, backend_of
from dq_platform.server.console import charts, graph, inbox, insight_cards, tables, versions, way_back
from dq_platform.server.console.rendering import render
from dq_platform.server.console.visitors import may_look, visitor
from dq_platform.status import rules
from dq_platform.status.index import insight_state, state_of
from dq_platform.status.state import STATES
from dq_platform.status.suspicion import marks_on
from dq_platform.status.windows import INSIGHT

router = APIRouter(dependencies=[Depends(may_look)])
_ROWS, _CARDS = 50, 20


def _project(request: Request) -> Project:
    return backend_of(request).reading().running(actor=visitor(request))


@router.get("/")
def overview(
    request: Request, q: Filter = None, state: Filter = None, cursor: Cursor = 0, before: Cursor = 0
) -> Response:
    """Shows every table with its state, or the tables and the versions that a search finds."""
    project, q = _project(request), (q or "").strip()
    every = tables.every(project)
    in_state = [each for each in every if state in (None, "", each.now.state)]
    chosen = [each for each in in_state if q.lower() in f"{each.name} {each.owner or ''}".lower()]
    chosen.sort(key=lambda each: (STATES.index(each.now.state), each.tier or 4, each.name))
    counts, searched = Counter(it.now.state for it in every), [it.name for it in in_state if it.kind == DATASET]
    return render(
        request,
        "overview",
        found=listings.cut(chosen, cursor, _ROWS),
        versions=listings.versions(project, searched, q, before, _CARDS) if q else listings.Page([], None),
        counts={name: counts[name] for name in STATES},
        q=q,
        state=state,
        **_health(project),
    )


@router.get("/lineage")
def lineage(request: Request, table: Filter = None) -> Response:
    """Shows what each table is made from, for the project or around one table."""
    joined, alone = tables.linked(tables.every(_project(request)), table)
    return render(request, "lineage", graph=graph.laid_out(joined), alone=alone, table=table)


def _has_left(project: Project, name: str) -> bool:
    return name not in project.declared.outlines and bool(listings.audit(project, name, 0, 1).items)


def _health(project: Project) -> dict[str, Any]:
    sweeper, backlogs = next(absences.of_sweeper(project), None), undelivered.backlogs(project)
    return {"as_of": project.database.known_until(), "sweeper": sweeper, "backlogs": backlogs}


@router.get("/datasets/{name}")
def dataset(request: Request, name: str, q: Filter = None, cursor: Cursor = 0) -> Response:
    """Shows one dataset or insight table."""
    project = _project(request)
    if name.startswith(INSIGHT):
        table = name.removeprefix(INSIGHT)
        now, build = insight_state(project, table), project.insights.served().get(table)
        return render(request, "insight", name=name, now=now, build=build, built=build and build.tables[table])
    if _has_left(project, name):
        return render(request, "departed", name=name)
    declared, record, q = project.dataset(name), project.record(name), (q or "").strip()
    now, shown = state_of(project, name), versions.recent(record, cursor, q)
    try:
        quarantine = open_quarantine(project.table(name))
    except OSError:  # the state does not depend on the lake, and is worth showing without it
        quarantine = None
    return render(
        request,
        "dataset",
        dataset=declared,
        now=now,
        shown=shown,
        q=q,
        per_day=Counter(each.version.arrived_at.date() for each in shown.items),
        grid=versions.grid(declared, shown.items),
        lives=rules.in_force(project, name).book.lives,
        charts=[] if q else charts.of_dataset(project, declared, shown.items),
        quarantine=quarantine,
        windows=list({mark.window.id: mark.window for mark in marks_on(project, name)}.values()),
    )


@router.get("/datasets/{name}/versions/{prefix}")
def version(request: Request, name: str, prefix: str) -> Response:
    """Shows one version, with its verdicts."""
    project = _project(request)
    if _has_left(project, name):
        return render(request, "departed", name=name)
    found = versions.one(project.record(name), prefix)
    wrong = versions.what_was_wrong(project, name, found)
    return render(request, "version", dataset=project.dataset(name), it=found, wrong=wrong, now=state_of(project, name))


@router.get("/inbox")
def waiting(
    request: Request, owner: Filter = None, dataset: Filter = None, version: Filter = None, cursor: Cursor = 0
) -> Response:
    """Shows what waits for a person. For one dataset, it adds what can be done at any time."""
    project = _project(request)
    names = [name for name, each in project.datasets.items() if owner in (None, "", each.owner or NOBODY)]
    found = listings.cut(inbox.busy(project, [project.dataset(dataset).name] if dataset else names), cursor, _CARDS)
    items = [item for name, now in found.items for item in inbox.cards_of(project, name, now)]
    for cards in () if cursor else (inbox.stopped, insight_cards.waiting, way_back.open_windows):
        items += cards(project, owner, dataset)
    items += inbox.Cards(project, dataset).at_any_time(version) if dataset else []
    owners = sorted({each.owner or NOBODY for each in project.datasets.values()})
    spans = inbox.spans(project.settings.longest_override)
    return render(request, "inbox", items=items, found=found, owners=owners, owner=owner, dataset=dataset, spans=spans)


@router.get("/windows")
def windows(request: Request, cursor: Cursor = 0) -> Response:
    """Shows the corruption windows."""
    return render(request, "windows", found=listings.windows(_project(request), True, cursor, _CARDS))


@router.get("/windows/{id}")
def window(request: Request, id: int) -> Response:
    """Shows what one corruption window has reached."""
    project = _project(request)
    found = listings.window(project, id)
    return render(request, "window", it=found, graph=graph.of(found), steps=list(way_back.steps(project, found)))


@router.get("/scorecards")
def scorecards(request: Request, cursor: Cursor = 0) -> Response:
    """Shows each team's scorecard."""
    return render(request, "scorecards", found=listings.scorecards(_project(request), cursor, _CARDS), states=STATES)


@router.get("/debt")
def debt(request: Request, owner: Filter = None, cursor: Cursor = 0) -> Response:
    """Shows quality debt."""
    return render(request, "debt", found=listings.debts(_project(request), owner or None, cursor, _ROWS), owner=owner)


@router.get("/audit")
def audit(request: Request, dataset: Filter = None, cursor: Cursor = 0) -> Response:
    """Shows the audit log."""
    project = _project(request)
    found = listings.audit(project, dataset, cursor, _ROWS)
    names = {each["dataset"].partition("@")[0] for each in found.items}
    records = {name: project.dataset(name).record for name in names if name in project.datasets}
    return render(request, "audit", found=found, dataset=dataset, records=records)
