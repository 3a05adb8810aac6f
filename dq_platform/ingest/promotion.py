"""Asks the gate, and on a yes makes the one commit that lets readers see a version.

Commit point: for a promotion, the Delta commit (see `tables.delta`); for a hold, the decision's row.
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import polars as pl

from dq_platform.gate import gate
from dq_platform.ingest import announcing, bronze, override_recheck, overtaken_rows
from dq_platform.ingest.contract import check_contract
from dq_platform.ingest.file_work import for_each_file
from dq_platform.ingest.superseding import is_superseded
from dq_platform.lake.location import Location
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import (
    KEY_CONFLICT,
    REPLACED_ROW,
    SET_ASIDE_LAYERS,
    STAGED,
    Decision,
    Judgement,
    Report,
    Version,
)
from dq_platform.project import Project
from dq_platform.quarantine import missing_rows, resolutions
from dq_platform.quarantine.served_keys import ServedKeys
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import doubt_in
from dq_platform.record.findings import STALE_ROWS, WITHHELD
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table


def tripping_code(dataset: Dataset, record: Record, unrecorded: dict[str, Report]) -> str | None:
    """The error code that opens the breaker, by the recent reports and those, by version, that are not stored."""
    if (breaker := dataset.gate.breaker) is None:
        return None
    since, resumed = clock.now() - breaker.within, record.acts.last(acts.RESUME)
    stored = record.judgements.since(max(since, resumed.at) if resumed else since)
    recent = {each.version: each.report for each in stored} | unrecorded
    return gate.tripping_code(dataset, [each.errors for each in recent.values() if not each.nothing_new])


def decide(project: Project, table: Table, version: Version, judgement: Judgement) -> Decision:
    """Runs the contract, and asks the gate about a version that is not yet final."""
    record, dataset = table.record, table.dataset
    with ThreadPoolExecutor(1) as disk:
        syncing = disk.submit(_sync, _files_of(table, version, judgement))
        disk.submit(table.get_ready)  # if it fails, so does the commit
        check_contract(project, table, version, judgement)
    syncing.result()
    if not (halted_by := record.acts.halted_by()) and (halted_by := tripping_code(dataset, record, {})):
        record.acts.add([Act(acts.HALT, acts.PLATFORM, halted_by, clock.now(), version.id, version.arrival)])
        project.log("breaker_opened", dataset.name, version.id, logging.WARNING, code=halted_by)
    circumstances = replace(
        table.terms,
        halted_by=halted_by,
        approved=record.acts.last(acts.APPROVE, arrival=version.arrival) is not None,
        superseded=is_superseded(project, table, version),
        makes_table=record.decisions.last_change() is None,
        is_replay=version.is_replay,
        is_comparison=version.is_comparison,
        address=bronze.address_of(dataset, record.versions, version),
    )
    ask = partial(gate.decide, dataset, version.id, judgement.report, record.verdicts.rulings(judgement))
    decision = ask(circumstances)
    if override := override_recheck.override_of(record, version):
        if decision.promoted:
            override_recheck.end_override(record, version)
        elif override.expires_at and override.expires_at > clock.now():
            if override_recheck.covers(record, override, judgement, decision.reason):
                return ask(replace(circumstances, overridden=True))
            return replace(decision, message=f"More fails now than was overridden. {decision.message}")
    return decision


def hold(project: Project, table: Table, version: Version, judgement: Judgement, decision: Decision) -> None:
    """Records that a version is held, unless the record says just that already."""
    last = table.record.decisions.on(version.arrival)
    if not last or (last.judgement, last.reason) != (judgement.id, decision.reason):
        _record(project, table, version, judgement, decision, None)
    announcing.mark_success(project, table, version)


def publish(project: Project, table: Table, version: Version, judgement: Judgement, decision: Decision) -> None:
    """Commits a version that the gate has passed, and records that."""
    _record(project, table, version, judgement, decision, commit(project, table, version, judgement))
    with for_each_file(project, judgement) as parallel:
        table.clean_up(version.id, judgement.id, parallel)
    table.settle()


def commit(project: Project, table: Table, version: Version, judgement: Judgement) -> int | None:
    """Notes what a version deals with and what it lacks, and then adds it to the table. Returns the Delta version."""
    resolutions.write(table, version, judgement)
    report = judgement.report
    if report.count((KEY_CONFLICT, REPLACED_ROW)) or (report.set_aside and table.mode.updates_rows):
        timeline = Timeline.read(table.record, table.mode)
        with project.compute(table.dataset.name) as compute:
            if keys := ServedKeys.of(table, compute, coming=judgement):
                missing_rows.before_promotion(keys, timeline, judgement)
            else:
                missing_rows.before_snapshot(table, timeline, judgement)
    else:  # an earlier judgement of this arrival may have had some, and crashed before its commit
        missing_rows.none_for(table.record, judgement)
    if table.mode.keeps_rows:
        withheld = pl.Series(report.withheld, dtype=pl.Int64)
        table.record.findings.update([missing_rows.finding_of(judgement.arrival, STALE_ROWS, withheld, WITHHELD)])
        overtaken_rows.before_promotion(project, table, judgement)
    with for_each_file(project, judgement) as parallel:
        return table.publish(version, judgement, parallel)


def _record(
    project: Project,
    table: Table,
    version: Version,
    judgement: Judgement,
    decision: Decision,
    delta_version: int | None,
) -> None:
    doubt = doubt_in(table.record.verdicts.rulings(judgement))
    effect = table.effect_of(judgement) if decision.promoted else None
    table.record.decisions.add([judgement], decision, table.mode, project.run.id, doubt, delta_version, effect)
    level = logging.INFO if decision.promoted else logging.WARNING
    project.log(decision.name, version.dataset, version.id, level, reason=decision.reason, delta_version=delta_version)
    announcing.count_in_cloudwatch(project, table, version)


def sync_files(table: Table, version: Version, judgement: Judgement) -> None:
    """Waits until the files that a decision is about would survive a power cut, as the decision will."""
    _sync(_files_of(table, version, judgement))


def _files_of(table: Table, version: Version, judgement: Judgement) -> list[Location]:
    written = table.record.files.paths(judgement.id, STAGED, *SET_ASIDE_LAYERS)
    return [table.lake.root / path for path in (*(file.path for file in version.files), *written)]


def _sync(files: list[Location]) -> None:
    for file in files:
        file.sync()
