"""Staged, quarantine and condemned: a version is judged, and its rows are written where no reader sees them yet.

Commit point: the judgement's transaction in the state database, which lists the files. Files that no
current judgement lists are never read, and are removed when the version is next staged.
"""

import secrets
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dq_platform.checks.plan import columns_version
from dq_platform.ingest import erasing, salt
from dq_platform.ingest.prior_data import StoredPriorData, basis
from dq_platform.model import acts
from dq_platform.model.assertions.outside import Pandera, Reconciles
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError
from dq_platform.model.processors import ProcessorSettings
from dq_platform.model.records import (
    ACCEPTED,
    PARDON,
    RETRACTED,
    SET_ASIDE_LAYERS,
    STAGED,
    TABLE_CHANGED,
    Decision,
    Judgement,
    Report,
    Version,
)
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.record.table_checks import ways_to_settle
from dq_platform.status import rules
from dq_platform.status.rules import RulesInForce
from dq_platform.tables.base import Table
from dq_platform.validation.validator import Validated, Validator

_LAYERS = (STAGED, *SET_ASIDE_LAYERS)


def is_final(table: Table, version: Version) -> bool:
    """Whether a version was promoted, retracted or dismissed. Only a new delivery puts it through the gate again."""
    record, decision = table.record, table.record.decisions.on(version.arrival)
    if decision and decision.reason in (None, RETRACTED):
        return True
    # Keys that have all come are harmless to try again. A snapshot that its source took back is not.
    is_taken_back = not table.mode.keeps_rows and record.notes.last(notes.FILLED, arrival=version.arrival)
    return bool(is_taken_back or record.acts.last(acts.DISMISS, arrival=version.arrival))


def obstacle(record: Record, version: Version, change: str | None) -> Decision | None:
    """Why a version cannot even be judged. `change` is what another program has done to the table."""
    name = record.dataset
    if act := record.acts.retractions().get(version.id):
        return Decision.retracted_by(act.actor)
    if change:
        ways = ways_to_settle(name, change)
        return Decision(TABLE_CHANGED, f"Nothing is added to {name}, because {change}. To settle that, {ways}.")
    if version.kind == ACCEPTED:
        return Decision(
            "unreadable",
            "It stands for a change that another program made to silver, which bronze does not have. Make that change "
            f"again if this table needs it, and run `dq dismiss {name} {version.id} --reason REASON`.",
        )
    return None


def without_judging(record: Record, version: Version, run_id: str) -> Judgement:
    """The version's last judgement, or else an empty one for a decision to name. That holds for no later run."""
    if not (judgement := record.judgements.of(version)):
        judgement = Judgement(secrets.randbits(62), version.id, version.arrival, run_id, "", Report())
        record.judgements.add(judgement)
    return judgement


def current_judgement(project: Project, table: Table, version: Version) -> Judgement:
    """The judgement that still holds, made now if the declaration or silver has changed since the last."""
    record, name = table.record, table.dataset.name
    in_force, as_of = rules.record_changes(project, name), record.decisions.newest_id()
    dataset, last = in_force.dataset, record.judgements.of(version)
    grounds = basis(project, dataset)
    if last and (is_final(table, version) or (last.basis == grounds and not _may_differ_now(project, dataset, last))):
        return last
    prior = StoredPriorData(project, table, pardons=version.kind == PARDON, remembers=True)
    judgement, found = judge(project, dataset, prior, version, grounds, as_of)
    with erasing.screening(project, table, version, found.report.numbering, found.erased):
        store(record, in_force, judgement, found)
    if last or not record.versions.is_new_in(project.run.id, version.id):
        remove_superseded_files(table, judgement)
    project.log("staged", name, version.id, engine=found.report.engine, rows=found.report.rows)
    return judgement


def judge(
    project: Project, dataset: Dataset, prior: StoredPriorData, version: Version, grounds: str, as_of: int
) -> tuple[Judgement, Validated]:
    """Judges a version for the table that `prior` has, and writes its rows. It records nothing."""
    table = prior.table
    table.check_fit()
    if file := table.lost_from_bronze(version):
        raise DqError(f"The bronze copy {file.path} is missing or was changed. Ingest {version.source} again.")
    destination = table.destination(version.id, secrets.randbits(62), project.run.id)
    try:
        with project.compute(dataset.name) as compute:
            found = table.validate(Validator(dataset, prior, compute, destination), version)
        found = replace(found, profile=found.profile and found.profile.salted(salt.ensured(project)))
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            remove_files(table, version.id, destination.judgement)
        raise
    consulted = {name: project.dataset(name).schema_v for name in dataset.consulted}
    upstream = {name: it.schema_v if (it := project.datasets.get(name)) else "" for name in dataset.upstream_datasets}
    report = replace(found.report, consulted=consulted, upstream=upstream, reading=dataset.reading)
    return Judgement(destination.judgement, version.id, version.arrival, project.run.id, grounds, report, as_of), found


def store(record: Record, in_force: RulesInForce, judgement: Judgement, found: Validated) -> None:
    """Records a judgement."""
    rulings, profile = list(map(in_force.book.labelled, found.rulings)), found.profile and found.profile.as_json()
    record.judgements.add(judgement, rulings, found.files, _definitions(in_force.dataset), profile)


def remove_files(table: Table, version: str, judgement: int) -> None:
    """Removes all that one judgement has written."""
    for layer in _LAYERS:
        table.destination(version, judgement, "").folder(layer).remove()


def _definitions(dataset: Dataset) -> dict[str, Any]:
    """By assertion version."""
    columns = dataset.model_dump(mode="json", include={"columns"}, exclude_defaults=True) | {"served": dataset.shape}
    return {columns_version(dataset.slots): columns} | {rule.version: rule.definition for rule in dataset.assertions}


def _may_differ_now(project: Project, dataset: Dataset, judgement: Judgement) -> bool:
    """A budget refills, an error passes, and a control file or the user's code is corrected, all outside the record."""
    if judgement.run_id == project.run.id:
        return False
    if judgement.report.unreadable:  # a delivery never changes, but a table's files may come back
        return dataset.source.type in ("delta", "iceberg")
    steps = *dataset.assertions, *dataset.processors
    looks_outside = any(isinstance(each, Reconciles | Pandera | ProcessorSettings) for each in steps)
    return looks_outside or any(each.in_doubt for each in project.record(dataset.name).verdicts.rulings(judgement))


def remove_superseded_files(table: Table, judgement: Judgement) -> None:
    """Removes what a version's other judgements have written."""
    # A snapshot that was served before is served again if a later one is retracted.
    once_served = table.record.decisions.promoted_judgements(judgement.version)
    for layer in _LAYERS:
        kept = {f"{id:x}" for id in (judgement.id, *(once_served if layer == STAGED else ()))}
        for folder in (table.lake.layer(layer, table.dataset.record) / judgement.version).children():
            if folder.name not in kept:
                folder.remove()
