"""Reads one file, routes its rows and makes its verdicts. `dq check` stops here; staging also writes and records."""

from dataclasses import dataclass, replace
from functools import partial

from dq_platform.enforcement.routing import SET_ASIDE, Router
from dq_platform.engines.base import Engine
from dq_platform.engines.local import Workspace
from dq_platform.engines.router import Connections, engine_for, open_engine
from dq_platform.evaluation import row_verdicts
from dq_platform.evaluation.measurements import judge_version
from dq_platform.evaluation.plan import Plan, compile_plan, mark_rows
from dq_platform.model.assertions import Action
from dq_platform.model.columns import ROW
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import COLUMNS_CHECK, DataFile, Report, Ruling, Verdict
from dq_platform.pipeline import resolutions
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.digest import digest_of, versions_with
from dq_platform.pipeline.history import Past
from dq_platform.pipeline.writing import Destination, account_for
from dq_platform.reading.blocks import Reader
from dq_platform.reading.files import open_file
from dq_platform.storage.location import Location


@dataclass(frozen=True)
class Judged:
    report: Report
    rulings: list[Ruling]
    files: list[DataFile]


def actions(dataset: Dataset) -> dict[str, Action]:
    return {COLUMNS_CHECK: "quarantine", **{rule.name: dataset.action_of(rule) for rule in dataset.assertions}}


def judge(
    context: Context,
    file: Location,
    past: Past,
    workspace: Workspace,
    scratch: Location,
    destination: Destination | None,
) -> Judged:
    """`scratch` takes an expanded or re-encoded copy of the file, where every process of the engine can read it."""
    dataset, settings = context.dataset, context.project.settings.engines
    plan = compile_plan(dataset.slots, dataset.assertions, past.referenced)
    engine_name = context.engine or engine_for(file.size() or 0, settings)
    try:
        opened = open_file(dataset, file, scratch)
        engine_name = context.engine or engine_for(opened.expanded_size, settings)
        with open_engine(
            engine_name, settings, context.connections or Connections.direct(settings), workspace
        ) as engine:
            reader = opened.reader(engine.map)
            if reader.is_export and not dataset.key and past.before is None:
                resolutions.refuse_stale_export(context, file)
            report, verdicts, files = _judge_rows(context, engine, reader, plan, past, scratch, destination)
        report = replace(report, encoding=opened.encoding, is_export=reader.is_export)
    except Unreadable as error:
        report, files = Report(engine_name, unreadable=str(error)), []
        verdicts = [
            Verdict(name, version, "unknown", "the file is unreadable") for name, version in plan.versions.items()
        ]
    by_name = {verdict.assertion: verdict for verdict in verdicts}
    return Judged(report, [Ruling(by_name[name], action) for name, action in actions(dataset).items()], files)


def _judge_rows(
    context: Context,
    engine: Engine,
    reader: Reader,
    plan: Plan,
    past: Past,
    scratch: Location,
    destination: Destination | None,
) -> tuple[Report, list[Verdict], list[DataFile]]:
    dataset = context.dataset
    enforcing = {name for name, action in actions(dataset).items() if action != "advise"}
    router = Router(engine, dataset, plan, enforcing, past.history)
    scan = engine.scan(reader, past.conventions)
    found = scan.findings

    needs_digest = found.rows and not (dataset.is_watched or (dataset.key and dataset.appends))
    digest = digest_of(scan, dataset) if needs_digest else None
    same_rows = (
        versions_with(digest, context, engine, past, scratch, record=destination is not None) if digest else set()
    )
    if same_rows and dataset.appends:
        routed = router.condemn_all(scan.rows())
    else:
        routed = router.route(mark_rows(scan.contested(router.contests()), plan, scan, engine, past.referenced))
    enforced = [mark for mark in plan.marks if mark.assertion in enforcing]
    outcomes = routed.each_batch(partial(account_for, plan, enforced, destination))
    errors = row_verdicts.added(outcome.errors for outcome in outcomes)
    report = Report(
        engine.name,
        read=found.rows,
        errors=dict(sorted(errors.items())),
        digest=digest,
        conventions=found.conventions,
        drift=found.drift,
        corrections=sum(outcome.corrections for outcome in outcomes),
    )
    if dataset.appends:
        nothing_new = report.set_aside == found.rows > 0 and not any(outcome.new_failures for outcome in outcomes)
    else:
        nothing_new = bool(same_rows) and context.ledger.last_promotion(past.before).version in same_rows
    set_aside = routed.where(SET_ASIDE).only(ROW)
    tallies = row_verdicts.added(outcome.marks for outcome in outcomes)
    verdicts = row_verdicts.judge_rows(plan, tallies)
    if nothing_new and dataset.appends:
        verdicts += [
            Verdict(name, plan.versions[name], "unknown", "there are no new rows to measure")
            for name in plan.measurements
        ]
    elif plan.measurements:
        verdicts += judge_version(scan.rows(without=set_aside), plan)
    files = [file for outcome in outcomes for file in outcome.files]
    files += scan.stage(destination.write_valid, set_aside) if destination and not dataset.is_watched else []
    columns = row_verdicts.failing_columns(plan, tallies)
    return replace(report, nothing_new=nothing_new, failing_columns=columns), verdicts, files
