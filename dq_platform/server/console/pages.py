"""Each page's address, and what goes on it."""

from collections import Counter
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from dq_platform.alerting import absences
from dq_platform.gate.state import STATES
from dq_platform.history.debt import NOBODY
from dq_platform.pipeline import browsing
from dq_platform.pipeline.context import Site
from dq_platform.pipeline.judging import rules_in_force
from dq_platform.pipeline.standing import suspicion
from dq_platform.pipeline.standing.states import insight_state, state_of, states_of
from dq_platform.server import listings
from dq_platform.server.api import Cursor, Filter, backend_of
from dq_platform.server.console import charts, graph, inbox, versions
from dq_platform.server.console.rendering import render
from dq_platform.server.console.visitors import may_look, visitor

router = APIRouter(dependencies=[Depends(may_look)])
_ROWS, _CARDS = 50, 20


def _site(request: Request) -> Site:
    return replace(backend_of(request).reading(), actor=visitor(request))


@router.get("/")
def overview(request: Request, q: Filter = None, state: Filter = None, cursor: Cursor = 0) -> Response:
    site, wanted = _site(request), (q or "").strip().lower()
    datasets, build = site.project.datasets, site.insights.served()
    rows = [
        {"name": name, "now": now, "tier": datasets[name].tier, "owner": datasets[name].owner}
        for name, now in states_of(site, datasets).items()
    ]
    rows += [
        {"name": suspicion.INSIGHT + table, "now": insight_state(site, table), "tier": None, "owner": None}
        for table in (build.tables if build else ())
    ]
    return render(request, "overview", **_sorted(rows, wanted, state, cursor), q=q, state=state, **_health(site))


def _sorted(rows: list[dict[str, Any]], wanted: str, state: str | None, cursor: int) -> dict[str, Any]:
    chosen = [
        row
        for row in rows
        if wanted in f"{row['name']} {row['owner'] or ''}".lower() and state in (None, "", row["now"].state)
    ]
    chosen.sort(key=lambda row: (STATES.index(row["now"].state), row["tier"] or 4, row["name"]))
    counts = Counter(row["now"].state for row in rows)
    return {"found": listings.cut(chosen, cursor, _ROWS), "counts": {name: counts[name] for name in STATES}}


def _health(site: Site) -> dict[str, Any]:
    return {"as_of": site.database.known_until(), "sweeper": next(absences.of_sweeper(site), None)}


@router.get("/datasets/{name}")
def dataset(request: Request, name: str, cursor: Cursor = 0) -> Response:
    site = _site(request)
    if name.startswith(suspicion.INSIGHT):
        table = name.removeprefix(suspicion.INSIGHT)
        now, build = insight_state(site, table), site.insights.served()
        return render(request, "insight", name=name, now=now, build=build, built=build and build.tables[table])
    context = site.of(name)
    now, shown = state_of(context), versions.recent(context, cursor)
    try:
        quarantine = browsing.open_quarantine(context)
    except OSError:  # the state does not depend on the lake, and is worth showing without it
        quarantine = None
    return render(
        request,
        "dataset",
        dataset=context.dataset,
        now=now,
        shown=shown,
        grid=versions.grid(context, shown.items),
        lives=rules_in_force.book_of(context).lives,
        charts=charts.of_dataset(context, shown.items),
        quarantine=quarantine,
        windows=list({window.id: window for window, _ in suspicion.marks_on(site, name)}.values()),
    )


@router.get("/datasets/{name}/versions/{prefix}")
def version(request: Request, name: str, prefix: str) -> Response:
    context = _site(request).of(name)
    found = versions.one(context, prefix)
    return render(request, "version", dataset=context.dataset, it=found, now=state_of(context))


@router.get("/inbox")
def waiting(request: Request, owner: Filter = None, cursor: Cursor = 0) -> Response:
    site = _site(request)
    names = [name for name, each in site.project.datasets.items() if owner in (None, "", each.owner or NOBODY)]
    found = listings.cut(inbox.busy(site, names), cursor, _CARDS)
    items = [item for name, now in found.items for item in inbox.items(site.of(name), now)]
    owners = sorted({each.owner or NOBODY for each in site.project.datasets.values()})
    spans = inbox.spans(site.project.settings.longest_override)
    return render(request, "inbox", items=items, found=found, owners=owners, owner=owner, spans=spans)


@router.get("/windows")
def windows(request: Request, cursor: Cursor = 0) -> Response:
    return render(request, "windows", found=listings.windows(_site(request), True, cursor, _CARDS))


@router.get("/windows/{id}")
def window(request: Request, id: int) -> Response:
    site = _site(request)
    found = listings.window(site, id)
    has_left = found.dataset not in site.project.datasets
    may_act = not has_left and inbox.may_act(site.of(found.dataset), found.rule)
    return render(request, "window", it=found, graph=graph.of(found), may_act=may_act, has_left=has_left)


@router.get("/scorecards")
def scorecards(request: Request, cursor: Cursor = 0) -> Response:
    return render(request, "scorecards", found=listings.scorecards(_site(request), cursor, _CARDS), states=STATES)


@router.get("/debt")
def debt(request: Request, owner: Filter = None, cursor: Cursor = 0) -> Response:
    return render(request, "debt", found=listings.debts(_site(request), owner or None, cursor, _ROWS), owner=owner)


@router.get("/audit")
def audit(request: Request, dataset: Filter = None, cursor: Cursor = 0) -> Response:
    return render(request, "audit", found=listings.audit(_site(request), dataset, cursor, _ROWS), dataset=dataset)
