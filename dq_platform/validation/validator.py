"""Reads one delivery, routes its rows and makes its verdicts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from dq_platform.checks import isolation, passes, row_verdicts
from dq_platform.checks.drift.profile import Profile
from dq_platform.checks.drift.profiling import profile_of
from dq_platform.checks.marking import mark_rows
from dq_platform.checks.plan import Mark, Plan, compile_plan
from dq_platform.checks.references import Parent
from dq_platform.engines.base import BatchFrame, Engine, Relation, Scan
from dq_platform.expressions import tree
from dq_platform.gate import routing
from dq_platform.gate.change_routing import ChangeRouter
from dq_platform.gate.rulings import actions, rulings_for
from dq_platform.model.assertions.deliveries import Drift
from dq_platform.model.assertions.identity import Reference
from dq_platform.model.columns import ROW, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Undecided, Unreadable
from dq_platform.model.records import (
    DUPLICATE_ROW,
    EXCUSED_CODES,
    NOT_DATA,
    REPLACED_ROW,
    DataFile,
    Numbering,
    Report,
    Ruling,
    Verdict,
)
from dq_platform.readers.blocks import Reader
from dq_platform.readers.delivery import open_delivery
from dq_platform.readers.places import places_of
from dq_platform.validation import changes, costs, reading
from dq_platform.validation.causes import Causes, commonest
from dq_platform.validation.compute import Compute
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.digest import digest_again, digest_of
from dq_platform.validation.erased import Filtered
from dq_platform.validation.prior_data import PriorData, StaleExport
from dq_platform.validation.unscanned_rules import UnscannedRules
from dq_platform.validation.version_rules import VersionScans
from dq_platform.validation.writing import Destination, account_for, explained

_EXTRACT_SCALE = 0.4  # the database takes most of the time, so small blocks save memory at little cost


@dataclass(frozen=True)
class Split:
    """A delivery's rows where the engine has them."""

    valid: Callable[[], BatchFrame]
    routed: BatchFrame
    explain: Callable[[pl.DataFrame], pl.DataFrame]
    """Gives those of a batch of routed rows that are set aside, with why."""


@dataclass(frozen=True)
class Validated:
    """What validation gives: counts, verdicts, and the files of valid and rejected rows if it wrote any."""

    report: Report
    rulings: list[Ruling]
    files: list[DataFile] = field(default_factory=list)
    profile: Profile | None = None
    erased: Sequence[int] = ()
    """The numbers of the rows that were filtered for an erased subject's values, which the delivery still has."""
    split: Split | None = None
    """The rows themselves, for a caller that has opened the engine."""


@dataclass(frozen=True)
class _Routed:
    """The outcome of routing a delivery's rows."""

    plan: Plan
    """Without the rules that could not run."""
    rows: BatchFrame
    """Those with a mark or a rival, each with its fate."""
    enforcing: set[str]
    digest: str | None
    is_resent: bool

    @property
    def set_aside(self) -> BatchFrame:
        """The numbers of the rows that are not valid."""
        return self.rows.where(routing.SET_ASIDE).only(ROW)


def parent_of(reference: Reference, prior: PriorData) -> Parent:
    """The served rows that a `references` rule looks in. Raises Undecided if there are none to rely on."""
    rows, slots = prior.served(reference.dataset)
    return Parent(slots, rows)


def _looking_up(dataset: Dataset, plan: Plan, prior: PriorData) -> tuple[Plan, dict[str, Parent]]:
    parents, stays = {}, ~dataset.merging.deletes.is_true() if dataset.merging else tree.TRUE
    for name, meaning in plan.meanings.items():
        try:
            if isinstance(meaning, Reference) and meaning.dataset == dataset.name:
                parents[name] = Parent(dataset.slots, prior.rows.silver if prior.rows else None, stays)
            elif isinstance(meaning, Reference):
                parents[name] = parent_of(meaning, prior)
        except Undecided as why:
            plan = plan.without({name: str(why)})
    return plan, parents


@dataclass(frozen=True)
class Validator:
    """Validates deliveries of one dataset. Without a destination it writes no rows."""

    dataset: Dataset
    prior: PriorData
    compute: Compute
    destination: Destination | None = None

    def _planned(self, delivery: Delivery) -> tuple[Plan, dict[str, Parent]]:
        dataset = self.dataset
        plan, parents = _looking_up(
            dataset, compile_plan(dataset.slots, dataset.assertions, delivery.arrived_at), self.prior
        )
        return changes.for_changes(plan, dataset.merging, delivery) if dataset.merging else plan, parents

    def validate_rows(self, delivery: Delivery, engine: Engine, open_reader: Callable[[], Reader]) -> Validated:
        """Judges rows that are in no file, such as a frame's, and gives them back as `split` if they can be read."""
        plan, parents = self._planned(delivery)
        beyond = costs.beyond_the_version(self.dataset, plan, self.prior)
        try:
            return self._read(engine, open_reader(), delivery, plan, beyond, parents)
        except Unreadable as error:
            verdicts = [plan.verdict(each, "unknown", "the rows are unreadable") for each in plan.versions]
            return Validated(Report(engine.name, unreadable=str(error)), rulings_for(self.dataset, verdicts))

    def validate(self, delivery: Delivery) -> Validated:
        """Judges a delivery. One that cannot be read gives a report that says why, and verdicts that are unknown."""
        dataset, compute, began = self.dataset, self.compute, time.monotonic()
        plan, parents = self._planned(delivery)
        scans, beyond = passes.passes_of(plan, dataset.slots), costs.beyond_the_version(dataset, plan, self.prior)

        def engine_for(size: int) -> str:
            return compute.engine_for(costs.job_size(dataset, size, scans, beyond, compute.settings.polars.up_to))

        name = None
        try:
            with compute.executors(size := sum(file.location.size() or 0 for file in delivery.files)) as executors:
                opened = open_delivery(dataset.as_read, delivery.files, compute.scratch, executors)
            with compute.open(name := engine_for(opened.expanded_size)) as engine:
                scale = _EXTRACT_SCALE if delivery.is_extract else engine.block_scale
                reader = opened.reader(engine.map, scale, self.prior.earlier_headings if dataset.takes_files else None)
                if reader.is_export:
                    self._check_export(delivery, reader)
                found = self._read(engine, reader, delivery, plan, beyond, parents)
        except Unreadable as error:
            name = name or engine_for(size)
            verdicts = [plan.verdict(each, "unknown", "the file is unreadable") for each in plan.versions]
            report = Report(name, unreadable=str(error), is_stale=isinstance(error, StaleExport))
            return Validated(report, rulings_for(dataset, verdicts))
        seconds = round(time.monotonic() - began, 3)
        report = replace(found.report, encoding=opened.encoding, has_pii=dataset.has_pii, seconds=seconds)
        return replace(found, report=report, split=None)

    def _check_export(self, delivery: Delivery, reader: Reader) -> None:
        if self.prior.rows is None:
            raise Unreadable(
                "This is an export of some rows, and would replace the whole snapshot. Correct the snapshot."
            )
        self.prior.check_export(delivery, reader.headings)

    def _read(
        self,
        engine: Engine,
        reader: Reader,
        delivery: Delivery,
        plan: Plan,
        beyond: passes.Sizes,
        parents: dict[str, Parent],
    ) -> Validated:
        dataset, prior = self.dataset, self.prior
        scan, erased = reading.scanned(dataset, delivery, reader, prior, engine, self.compute)
        places = places_of(reader, scan.summary, engine.map)
        sizes = replace(beyond, rows=scan.summary.rows - scan.summary.filtered)
        if prior.rows and not dataset.key and scan.summary.rows:
            prior.check_overlap(delivery, [name for name, rows in (places.files if places else ()) if not rows])
        shares = costs.shares_for(dataset, delivery.version, passes.passes_of(plan, dataset.slots), sizes, prior)
        plan = plan.sampling(next((share for each, share in shares.items() if each.kind == passes.ROWS), 1))
        plan = replace(plan, place_of=places.of if places else None)
        routed = self._route(engine, scan, plan, delivery, parents, reader.is_export)
        plan, staged, profile = routed.plan, list[DataFile](), None
        by_arrival = bool(dataset.merging and not dataset.merging.ordered_by)
        changed = changes.Changes(dataset, routed.rows, reader.is_export and by_arrival) if dataset.merging else None
        with engine.meanwhile(partial(self._account, engine, scan, routed, delivery), scan.summary.rows) as accounted:
            if self.destination or any(isinstance(rule, Drift) for rule in dataset.assertions):
                keep = partial(_keep, self.destination, list(dataset.slots), scan.summary.rows)
                staged, profiles = scan.stage(keep, routed.rows.only(ROW) if changed else routed.set_aside)
                others, of_others = changed.stage(self.destination, scan.summary.rows) if changed else ([], Profile())
                staged, profile = staged + others, sum(profiles, of_others)
        report, verdicts, files = accounted()

        valid, headings = report.rows["valid"], list(reader.headings)
        report, upserts = (
            changed.counted(report, delivery.version, prior.row_count(dataset.name)) if changed else (report, valid)
        )
        if delivery.is_extract:  # its types come from its values, and so move with them
            headings = [each._replace(type=None) for each in headings]
        if valid and not upserts:  # deletes need few columns, and the others have not gone
            headings += [
                each
                for each in next(iter(prior.headings()), ())
                if each.identity not in {it.identity for it in headings}
            ]
        if dataset.key and prior.rows and isinstance(scan, Filtered):
            find = changed.withheld if changed else partial(changes.withheld_conflicts, dataset)
            seen = find(engine, scan, routed.set_aside, prior, delivery) if erased else []
            # A placeholder has no key, so what was found while bronze had the row must stand.
            report = replace(report, withheld=sorted({*seen, *prior.withheld(delivery.version)}))
        unscanned = UnscannedRules(dataset, delivery, plan, prior, headings, valid, profile, reader.omits_unused)
        rows = partial(scan.rows, changed.without_rows() if changed else routed.set_aside), scan.rows
        whole = VersionScans(dataset, delivery, plan, prior, engine, self.compute, *rows, report, changed)
        for each, share in shares.items():
            if each.kind in (passes.READ, passes.ROWS):
                continue
            if report.nothing_new and prior.rows:
                why = "there are no new rows to measure"
                verdicts += [plan.verdict(name, "unknown", why) for name in each.assertions]
            elif each.kind == passes.NO_SCAN:
                verdicts += map(unscanned.verdict, each.assertions)
            else:
                verdicts += whole.verdicts(each, share)

        scanned = passes.scanned(shares, sizes)
        made = [each for each, share in shares.items() if share and each.kind != passes.NO_SCAN]
        report = replace(
            report,
            is_export=reader.is_export,
            headings=headings,
            files=places.files if places else [],
            scanned=sum(scanned.values()),
            spent=sum(size for each, size in scanned.items() if each.is_budgeted),
            scans=len(made),
            scanning_rules=sum(len(each.assertions) for each in made),
        )
        rulings = rulings_for(
            dataset, verdicts, delivery.is_our_own, not upserts and bool(valid or delivery.is_our_own)
        )
        enforced = [mark for mark in plan.marks if mark.assertion in routed.enforcing]
        explain = partial(explained, enforced, Causes(dataset, scan.summary.assumed.conventions))
        split = Split(partial(scan.rows, routed.set_aside), routed.rows, explain)
        return Validated(report, rulings, files + staged, profile, erased, split)

    def _replaced(self, engine: Engine, version: str, now: Numbering) -> BatchFrame | None:
        if (numbers := self.prior.replaced_rows(version, now)).is_empty():
            return None
        (self.compute.scratch / "replaced.parquet").write_parquet(numbers.to_frame("row"))
        return engine.table(Relation("replaced", self.compute.scratch, ["replaced.parquet"], {"row": ROW}))

    def _route(
        self,
        engine: Engine,
        scan: Scan,
        plan: Plan,
        delivery: Delivery,
        parents: dict[str, Parent],
        is_export: bool,
    ) -> _Routed:
        dataset, prior, found = self.dataset, self.prior, scan.summary
        enforcing = {name for name, action in actions(dataset).items() if action != "advise"}
        # A key tells a re-sent row.
        needs_digest = found.rows > found.filtered and not (dataset.key and prior.rows)
        # A frame's digest is not stored, and so is of use only against rows that are served.
        needs_digest &= bool(delivery.files or (prior.rows and prior.row_count(dataset.name)))
        digest = digest_of(scan, dataset) if needs_digest else None
        again = partial(digest_again, dataset, prior, engine, self.compute)
        # An export's rows are told by where they came from, and may well be all the rows of their file.
        is_resent = bool(digest and not is_export and prior.has_same_rows(digest, again))
        replaced = self._replaced(engine, delivery.version, found.numbering) if prior.rows else None

        merging, scratch = dataset.merging, self.compute.scratch
        arriving = merging and changes.arriving(merging, delivery, is_export, prior, engine, scratch)

        def route_with(by: Plan, stranded: dict[Mark, BatchFrame]) -> BatchFrame:
            router = routing.Router(engine, dataset, by, enforcing, prior.rows)
            if arriving and prior.rows:
                router = ChangeRouter(engine, dataset, by, enforcing, prior.rows, arriving)
            if is_resent and prior.rows:
                return router.condemn(scan.rows(), DUPLICATE_ROW)
            marked = mark_rows(scan.duplicate_candidates(router.searches()), by, scan, engine, parents, stranded)
            if replaced is None:
                return router.route(marked)
            others = router.route(marked.join(replaced, [ROW], "anti"))
            return router.condemn(scan.rows().join(replaced, [ROW], "semi"), REPLACED_ROW).union(others).stored()

        def route(by: Plan) -> BatchFrame:
            """Setting a row aside can strand the rows that refer to it, and setting those aside can strand more."""
            own = [it for it in by.marks if isinstance(it.test, Reference) and it.test.dataset == dataset.name]
            stranded: dict[Mark, BatchFrame] = {}
            while True:
                routed, is_settled = route_with(by, stranded), True
                for mark in own if by.share == 1 else ():
                    assert isinstance(mark.test, Reference)
                    valid = scan.rows(routed.where(routing.SET_ASIDE).only(ROW))
                    found = parents[mark.assertion].stranded(engine, mark.test, valid, mark.assertion in enforcing)
                    known = routed.where(mark.flag).only(ROW)
                    known = known.union(stranded[mark]) if mark in stranded else known
                    if len(found.join(known, [ROW], "anti").head(1).collect()):
                        stranded[mark], is_settled = found.union(known).stored(), False
                if is_settled:
                    return routed

        return _Routed(*isolation.with_sound_rules(engine, plan, route), enforcing, digest, is_resent)

    def _account(
        self, engine: Engine, scan: Scan, outcome: _Routed, delivery: Delivery
    ) -> tuple[Report, list[Verdict], list[DataFile]]:
        """Counts the routed rows, makes the row rules' verdicts, and writes the rows that are set aside."""
        dataset, plan, routed, found = self.dataset, outcome.plan, outcome.rows, scan.summary
        enforced = [mark for mark in plan.marks if mark.assertion in outcome.enforcing]
        causes = Causes(dataset, found.assumed.conventions)
        batches = routed.each_batch(
            partial(account_for, replace(plan, place_of=None), enforced, causes, self.destination)
        )
        tallies = row_verdicts.added(each.marks for each in batches)
        excused = routed.where(routing.IS_EXCUSED).only(ROW)
        verdicts = row_verdicts.judge_rows(
            plan, tallies, partial(row_verdicts.rows_in_scope, scan, excused, dataset.slots)
        )
        errors = sorted(row_verdicts.added(each.errors for each in batches).items())
        report = Report(
            engine.name,
            read=found.rows,
            section=found.numbering.section,
            filtered=found.filtered if dataset.filters or self.prior.erased.digests else None,
            errors={code: plan.located(rows) for code, rows in errors},
            digest=outcome.digest,
            conventions=found.conventions,
            drift=found.drift,
            failing_columns=row_verdicts.failing_columns(plan, tallies),
            causes=commonest(each.causes for each in batches),
            corrections=sum(each.corrections for each in batches),
            tolerated=routing.tolerated_rows(routed, enforced, verdicts),
        )
        new_failures = sum(each.new_failures for each in batches)
        if delivery.is_extract:  # a query gives a bad row again and again, and it must count only once
            report = replace(report, retaken=report.set_aside - report.count(EXCUSED_CODES) - new_failures)
        has_only_old_rows = report.set_aside == report.judged > report.count((NOT_DATA,)) and not new_failures
        nothing_new = has_only_old_rows if self.prior.rows else outcome.is_resent
        return replace(report, nothing_new=nothing_new), verdicts, [file for each in batches for file in each.files]


def _keep(
    destination: Destination | None, slots: Sequence[Slot], read: int, valid: pl.DataFrame
) -> tuple[list[DataFile], Profile]:
    return destination.write_valid(valid) if destination else [], profile_of(valid, slots, read)
