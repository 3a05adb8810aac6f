"""Staged, quarantine and condemned: a version is judged, and its rows are written where no reader sees them yet.

Commit point: the judgement's transaction in the state database, which lists the files. Files that no
current judgement lists are never read, and are removed when the version is next staged.
"""

import secrets
import shutil
from contextlib import suppress
from typing import Any

from dq_platform.checks.plan import columns_version
from dq_platform.engines.local import Workspace
from dq_platform.model import acts, clock
from dq_platform.model.assertions.outside import Pandera, Reconciles
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError
from dq_platform.model.records import PARDON, RETRACTED, SET_ASIDE_LAYERS, STAGED, Judgement, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.intake import watching
from dq_platform.pipeline.judging import precedent, rules_in_force
from dq_platform.pipeline.judging.delivery import Delivery
from dq_platform.pipeline.judging.judge import Judge
from dq_platform.pipeline.judging.writing import Destination
from dq_platform.pipeline.recovery import open_silver
from dq_platform.pipeline.standing.schema_history import described
from dq_platform.tables.delta import Silver


def is_final(context: Context, version: Version) -> bool:
    """Promoted, retracted or dismissed. Only a new delivery puts such a version through the gate again."""
    decision = context.ledger.decision(version.arrival)
    # Keys that have all come are harmless to try again. A snapshot that its source took back is not.
    endings = (acts.DISMISS,) if context.dataset.appends else acts.SETTLING
    dismissed = context.ledger.last_act(*endings, arrival=version.arrival)
    return bool(dismissed or (decision and decision.reason in (None, RETRACTED)))


def stage(context: Context, version: Version) -> Judgement:
    with context.lock():
        return current_judgement(context, version, open_silver(context))


def current_judgement(context: Context, version: Version, silver: Silver) -> Judgement:
    """The judgement that still holds, made now if the declaration or silver has changed since the last."""
    book = rules_in_force.record_changes(context)
    context = rules_in_force.judging_by(context, book)
    judgement, basis = context.ledger.judgement(version), precedent.basis(context)
    if judgement and (
        (judgement.basis == basis and not _may_differ_now(context, judgement)) or is_final(context, version)
    ):
        return judgement
    silver.check_fit()
    lake, dataset = context.lake, context.dataset
    bronze = lake.root / version.bronze
    if not dataset.is_watched and bronze.size() != version.size:
        raise DqError(f"The bronze copy {version.bronze} is missing or was changed. Ingest {version.source} again.")
    destination = Destination(lake, dataset, version.id, secrets.randbits(62), context.run_id, clock.now())
    workspace = Workspace(context.project.home / "scratch" / dataset.name, context.project.home / "index")
    try:
        _clear_scratch(context, workspace)
        workspace.scratch.mkdir(parents=True)
        past, scratch = (
            precedent.load_past(context, silver, pardoned=version.kind == PARDON),
            lake.scratch(dataset.name),
        )
        judge = Judge(context, past, workspace, scratch, destination)
        judged = watching.judge_commit(judge, version) if dataset.is_watched else judge(bronze, Delivery.of(version))
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            for layer in (STAGED, *SET_ASIDE_LAYERS):
                destination.folder(layer).remove()
        raise
    finally:
        _clear_scratch(context, workspace)

    judgement = Judgement(destination.judgement, version.id, version.arrival, context.run_id, basis, judged.report)
    rulings, profile = list(map(book.labelled, judged.rulings)), judged.profile and judged.profile.as_json()
    context.recorder.judgement(judgement, rulings, judged.files, _definitions(dataset), profile)
    _remove_superseded_files(context, judgement)
    context.log("staged", version.id, engine=judged.report.engine, rows=judged.report.rows)
    return judgement


def _definitions(dataset: Dataset) -> dict[str, Any]:
    """By assertion version."""
    columns = dataset.model_dump(mode="json", include={"columns"}, exclude_defaults=True) | {
        "served": described(dataset)
    }
    return {columns_version(dataset.slots): columns} | {rule.version: rule.definition for rule in dataset.assertions}


def _may_differ_now(context: Context, judgement: Judgement) -> bool:
    """A budget refills, an error passes, and a control file or the user's code is corrected, all outside the record."""
    if judgement.run_id == context.run_id or judgement.report.unreadable:
        return False
    looks_outside = any(isinstance(rule, Reconciles | Pandera) for rule in context.dataset.assertions)
    return looks_outside or any(ruling.in_doubt for ruling in context.ledger.rulings(judgement))


def _clear_scratch(context: Context, workspace: Workspace) -> None:
    shutil.rmtree(workspace.scratch, ignore_errors=True)
    context.lake.scratch(context.dataset.name).remove()


def _remove_superseded_files(context: Context, judgement: Judgement) -> None:
    # Older Delta versions of a snapshot that was served before still point at its staged files.
    once_served = context.ledger.promoted_judgements(judgement.version)
    for layer in (STAGED, *SET_ASIDE_LAYERS):
        kept = {f"{id:x}" for id in (judgement.id, *(once_served if layer == STAGED else ()))}
        for folder in context.lake.version_folder(layer, context.dataset, judgement.version).children():
            if folder.name not in kept:
                folder.remove()
