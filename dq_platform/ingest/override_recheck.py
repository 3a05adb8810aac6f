"""Judges a version that is served under an override once more. If it now passes, it needs the override no longer."""

from collections.abc import Sequence
from dataclasses import replace
from operator import gt

import polars as pl

from dq_platform.engines.base import Relation
from dq_platform.gate import gate
from dq_platform.ingest import retroactive
from dq_platform.ingest.prior_data import StoredPriorData
from dq_platform.lake.layout import Lake
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.columns import Slot
from dq_platform.model.merge import DELETED, UPDATED
from dq_platform.model.records import EXCUSED_CODES, PARDON, STAGED, Judgement, Report, Ruling, Verdict, Version
from dq_platform.project import Project
from dq_platform.record.dataset_record import Record
from dq_platform.status import rules
from dq_platform.status.windows import accepted_drift
from dq_platform.tables.base import Table
from dq_platform.validation.validator import Validator


def override_of(record: Record, version: Version) -> Act | None:
    """The version's override, unless it has passed the gate without it since."""
    last = record.acts.last(acts.OVERRIDE, acts.OVERRIDE_ENDED, arrival=version.arrival)
    return last if last and last.kind == acts.OVERRIDE else None


def covers(record: Record, override: Act, judgement: Judgement, reason: str | None) -> bool:
    """Whether the gate has no more against a version than when the override was given. `reason` is its first now."""
    if reason not in gate.OVERRIDABLE:
        return True
    # The gate had passed the version on all that comes before what it held it for.
    if gate.OVERRIDABLE.index(reason) < gate.OVERRIDABLE.index(override.detail.get("held_as") or "empty"):
        return False
    seen = "judgement" in override.detail and record.judgements.find(int(override.detail["judgement"], 16))
    if not seen or seen.id == judgement.id:
        return True
    rulings = map(record.verdicts.rulings, (seen, judgement))
    then, now = ({each.verdict.assertion for each in some if each.blocks} for some in rulings)
    is_emptied = bool(seen.report.rows["valid"]) and not (
        judgement.report.rows["valid"] or judgement.report.is_in_place
    )
    has_grown = any(map(gt, _over_limit(judgement.report, reason), _over_limit(seen.report, reason)))
    return now <= then and not (has_grown or is_emptied)


def _over_limit(report: Report, reason: str) -> list[int]:
    """The counts of rows that the gate holds a version for, if this reason is about counts."""
    failed = [report.set_aside - report.count(EXCUSED_CODES)]
    changes = [(report.changes or {}).get(each, 0) for each in (UPDATED, DELETED)]
    return {"over_ceiling": failed, "too_many_changes": changes + failed}.get(reason, [])


def end_override(record: Record, version: Version) -> None:
    """Records that a version needs its override no longer."""
    why = "it passes the gate without its override"
    record.acts.add([Act(acts.OVERRIDE_ENDED, acts.PLATFORM, why, clock.now(), version.id, version.arrival)])


def _row_hashes(rows: Relation, slots: Sequence[Slot]) -> pl.Series:
    numbered = rows.reading(slots, numbered=True)
    return pl.concat([pl.Series(dtype=pl.UInt64), *(numbered.read(file).collect().hash_rows() for file in rows.files)])


def _is_accepted(record: Record, version: Version, verdict: Verdict) -> bool:
    return version.id in accepted_drift(record.acts, verdict.assertion, verdict.assertion_version)


def recheck(project: Project, table: Table, version: Version) -> None:
    """Ends the override if today's rules would pass the version, and would serve every row that is served of it."""
    record, in_force = table.record, rules.record_changes(project, table.dataset.name)
    dataset, promotion = in_force.dataset, record.decisions.on(version.arrival)
    assert promotion
    past = retroactive.PastVersion(promotion, version, record.judgements.get(promotion.judgement))
    prior = StoredPriorData(project, table, before=promotion.id, pardons=version.kind == PARDON)
    with project.compute() as compute:
        destination = replace(table.destination(version.id, 0, project.run.id), lake=Lake(compute.scratch))
        found = table.validate(Validator(dataset, prior, compute, destination), version)
        rulings, is_among_them = found.rulings, True
        if served := table.rows_of([promotion]):
            had = record.judgements.columns([promotion.judgement])[promotion.judgement]
            slots = [slot for slot in dataset.slots if slot.name in had]
            valid = Relation("valid", compute.scratch, [file.path for file in found.files if file.layer == STAGED], {})
            ours, today = _row_hashes(served, slots), _row_hashes(valid, slots)
            is_among_them = bool(ours.is_in(today.implode()).all())
            if is_among_them and len(today) > len(ours):
                # Rows that are not served must not make up for those that are.
                whole = [
                    rule for rule in dataset.assertions if dataset.action_of(rule) == "block" and not rule.judges_rows
                ]
                on_served = {
                    r.name: retroactive.judge(project, table, r, [past], True)[0]
                    for r in whole
                    if not r.judges_the_delivery
                }
                rulings = [Ruling(on_served.get(each.verdict.assertion, each.verdict), each.action) for each in rulings]
    rulings = list(map(in_force.book.labelled, rulings))
    # Verdicts on other rows than those that are served would be taken for verdicts on them.
    record.verdicts.add_retroactive([(past.judgement, each) for each in rulings if is_among_them], project.run.id)
    rulings = [each for each in rulings if not _is_accepted(record, version, each.verdict)]
    circumstances = replace(
        table.terms, approved=True, is_replay=version.is_replay, is_comparison=version.is_comparison
    )
    if is_among_them and gate.decide(dataset, version.id, found.report, rulings, circumstances).promoted:
        end_override(record, version)
