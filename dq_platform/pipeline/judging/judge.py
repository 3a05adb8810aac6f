"""Reads one file, routes its rows and makes its verdicts. `dq check` stops here; staging also writes and records."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import polars as pl

from dq_platform.checks import isolation, passes, row_verdicts
from dq_platform.checks.drift.profile import Profile, profile_of
from dq_platform.checks.marking import mark_rows
from dq_platform.checks.plan import Plan, compile_plan
from dq_platform.engines.base import Engine, Frame, Scan
from dq_platform.engines.local import Workspace
from dq_platform.engines.processing import processed
from dq_platform.engines.router import Connections, open_engine
from dq_platform.gate import routing
from dq_platform.gate.rulings import actions, rulings_for
from dq_platform.lake.location import Location
from dq_platform.model.assertions.deliveries import Drift
from dq_platform.model.columns import ROW, Slot
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import RESENT_CODES, DataFile, Report, Ruling, Verdict
from dq_platform.pipeline.building import build
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import costs
from dq_platform.pipeline.judging.delivery import Delivery
from dq_platform.pipeline.judging.digest import digest_of, versions_with
from dq_platform.pipeline.judging.precedent import Past, load_past
from dq_platform.pipeline.judging.unscanned_rules import Metadata
from dq_platform.pipeline.judging.version_rules import VersionScans
from dq_platform.pipeline.judging.writing import Destination, account_for
from dq_platform.pipeline.set_aside import resolutions
from dq_platform.readers.blocks import Reader
from dq_platform.readers.files import open_file
from dq_platform.tables.delta import Silver


@dataclass(frozen=True)
class Judged:
    report: Report
    rulings: list[Ruling]
    files: list[DataFile] = field(default_factory=list)
    profile: Profile | None = None


@dataclass(frozen=True)
class Judge:
    context: Context
    past: Past
    workspace: Workspace
    scratch: Location
    """Takes copies, such as an expanded or re-encoded file, where every process of the engine can read them."""
    destination: Destination | None

    def __call__(self, file: Location, delivery: Delivery) -> Judged:
        context, dataset, began = self.context, self.context.dataset, time.monotonic()
        plan = compile_plan(dataset.slots, dataset.assertions, delivery.arrived_at).looking_in(self.past.referenced)
        scans, beyond = passes.passes_of(plan, dataset.slots), costs.beyond_the_version(context, plan)
        name = costs.engine_name(context, file.size() or 0, scans, beyond)
        try:
            opened = open_file(dataset.as_read, file, self.scratch)
            name = costs.engine_name(context, opened.expanded_size, scans, beyond)
            with engine_in(context, name, self.workspace) as engine:
                reader = processed(
                    opened.reader(engine.map, delivery.is_extract), dataset, partial(build, context.project)
                )
                if reader.is_export and not dataset.key and self.past.before is None:
                    resolutions.refuse_stale_export(context, file)
                judged = self._read(engine, reader, delivery, plan, beyond)
        except Unreadable as error:
            verdicts = [plan.verdict(each, "unknown", "the file is unreadable") for each in plan.versions]
            return Judged(Report(name, unreadable=str(error)), rulings_for(dataset, verdicts))
        seconds = round(time.monotonic() - began, 3)
        report = replace(judged.report, encoding=opened.encoding, has_pii=dataset.has_pii, seconds=seconds)
        return replace(judged, report=report)

    def _read(self, engine: Engine, reader: Reader, delivery: Delivery, plan: Plan, beyond: passes.Sizes) -> Judged:
        context, dataset = self.context, self.context.dataset
        scan = engine.scan(reader, self.past.conventions)
        sizes = replace(beyond, rows=scan.summary.rows - scan.summary.filtered)
        shares = costs.shares_for(context, delivery.version, passes.passes_of(plan, dataset.slots), sizes)
        plan = plan.sampling(next((share for each, share in shares.items() if each.kind == passes.ROWS), 1))
        plan, report, verdicts, files, set_aside = self._route(engine, scan, plan, delivery)

        profile = None
        if self.destination or any(isinstance(rule, Drift) for rule in dataset.assertions):
            keep = partial(_keep, None if dataset.is_watched else self.destination, list(dataset.slots), report.read)
            staged, profiles = scan.stage(keep, set_aside)
            files, profile = files + staged, sum(profiles, Profile())

        valid, headings = report.rows["valid"], delivery.headings or list(reader.headings)
        if delivery.is_extract:  # its types come from its values, and so move with them
            headings = [each._replace(type=None) for each in headings]
        metadata = Metadata(context, delivery, plan, self.past.before, headings, valid, profile)
        whole = VersionScans(
            context,
            delivery,
            self.past,
            plan,
            engine,
            partial(scan.rows, set_aside),
            scan.rows,
            valid,
            report.conventions,
            self.scratch,
        )
        for each, share in shares.items():
            if each.kind in (passes.READ, passes.ROWS):
                continue
            if report.nothing_new and dataset.appends:
                verdicts += [
                    plan.verdict(name, "unknown", "there are no new rows to measure") for name in each.assertions
                ]
            elif each.kind == passes.NO_SCAN:
                verdicts += map(metadata.verdict, each.assertions)
            else:
                verdicts += whole.verdicts(each, share)

        scanned = passes.scanned(shares, sizes)
        spent = sum(size for each, size in scanned.items() if each.is_budgeted)
        made = [each for each, share in shares.items() if share and each.kind != passes.NO_SCAN]
        report = replace(report, is_export=reader.is_export, headings=headings, scanned=sum(scanned.values()))
        report = replace(report, spent=spent, scans=len(made), scanning_rules=sum(len(s.assertions) for s in made))
        return Judged(report, rulings_for(dataset, verdicts, delivery.is_replay, valid), files, profile)

    def _route(
        self, engine: Engine, scan: Scan, plan: Plan, delivery: Delivery
    ) -> tuple[Plan, Report, list[Verdict], list[DataFile], Frame]:
        """Also gives the plan without the rules that could not run, and the numbers of the rows set aside."""
        context, dataset, past, found = self.context, self.context.dataset, self.past, scan.summary
        enforcing = {name for name, action in actions(dataset).items() if action != "advise"}

        def route(by: Plan) -> Frame:
            router = routing.Router(engine, dataset, by, enforcing, past.history)
            if same_rows and dataset.appends:
                return router.condemn_all(scan.rows())
            return router.route(
                mark_rows(scan.duplicate_candidates(router.searches()), by, scan, engine, past.referenced)
            )

        needs_digest = found.rows > found.filtered and not (dataset.is_watched or (dataset.key and dataset.appends))
        digest = digest_of(scan, dataset) if needs_digest else None
        same_rows = (
            versions_with(digest, context, engine, past, self.scratch, bool(self.destination)) if digest else set()
        )
        plan, routed = isolation.with_sound_rules(engine, plan, route)

        enforced = [mark for mark in plan.marks if mark.assertion in enforcing]
        outcomes = routed.each_batch(partial(account_for, plan, enforced, self.destination))
        tallies = row_verdicts.added(outcome.marks for outcome in outcomes)
        judged_rows = partial(
            row_verdicts.rows_in_scope, scan, routed.where(routing.IS_RESENT).only(ROW), dataset.slots
        )
        verdicts = row_verdicts.judge_rows(plan, tallies, judged_rows)
        report = Report(
            engine.name,
            read=found.rows,
            filtered=found.filtered if dataset.filters else None,
            errors=dict(sorted(row_verdicts.added(outcome.errors for outcome in outcomes).items())),
            digest=digest,
            conventions=found.conventions,
            drift=found.drift,
            failing_columns=row_verdicts.failing_columns(plan, tallies),
            corrections=sum(outcome.corrections for outcome in outcomes),
            tolerated=routing.tolerated_rows(routed, enforced, verdicts),
        )
        new_failures = sum(outcome.new_failures for outcome in outcomes)
        if delivery.is_extract:  # a query gives a bad row again and again, and it must count only once
            report = replace(report, retaken=report.set_aside - report.count(RESENT_CODES) - new_failures)
        if dataset.appends:
            nothing_new = report.set_aside == report.judged > 0 and not new_failures
        else:
            nothing_new = bool(same_rows) and context.ledger.last_promotion(past.before).version in same_rows
        files = [file for outcome in outcomes for file in outcome.files]
        return (
            plan,
            replace(report, nothing_new=nothing_new),
            verdicts,
            files,
            routed.where(routing.SET_ASIDE).only(ROW),
        )


def engine_in(context: Context, name: str, workspace: Workspace) -> AbstractContextManager[Engine]:
    settings = context.project.settings.engines
    connections = context.connections or Connections.direct(settings)
    return open_engine(name, settings, connections, workspace, context.project.registry.modules)


@contextmanager
def trial(context: Context, silver: Silver, before: int | None) -> Iterator[Judge]:
    """A judge that stores nothing."""
    with tempfile.TemporaryDirectory(prefix="dq-check-") as scratch:
        workspace = Workspace(Path(scratch), context.project.home / "index", read_only=True)
        yield Judge(context, load_past(context, silver, before), workspace, Location(scratch), None)


def _keep(
    destination: Destination | None, slots: Sequence[Slot], read: int, valid: pl.DataFrame
) -> tuple[list[DataFile], Profile]:
    return destination.write_valid(valid) if destination else [], profile_of(valid, slots, read)
