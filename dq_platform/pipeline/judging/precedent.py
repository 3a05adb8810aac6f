"""What a new version is judged against: silver, earlier failures, conventions and other datasets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dq_platform.engines.base import Engine, Frame, Relation
from dq_platform.expressions import tree
from dq_platform.gate.routing import ATTEMPTS, ROW_HASH, PriorRows
from dq_platform.lake.schemas import typed_key_column
from dq_platform.model.assertions.base import Meaning
from dq_platform.model.assertions.identity import Reference
from dq_platform.model.columns import ROW, Slot
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import SET_ASIDE_LAYERS
from dq_platform.pipeline.context import Context
from dq_platform.tables.delta import Silver


@dataclass(frozen=True)
class Past:
    history: PriorRows
    referenced: dict[str, Relation | None]
    conventions: dict[str, set[str]]
    before: int | None


def _references(context: Context) -> dict[str, Reference]:
    meanings = {rule.name: rule.meaning(context.dataset.slots) for rule in context.dataset.assertions}
    return {name: meaning for name, meaning in meanings.items() if isinstance(meaning, Reference)}


def referenced_datasets(context: Context) -> set[str]:
    return context.dataset.consulted


def basis(context: Context) -> str:
    """Stays the same for as long as a judgement holds."""
    names = sorted({context.dataset.name, *referenced_datasets(context)})
    return fingerprint([context.dataset.fingerprint, [context.of(name).ledger.last_change() for name in names]])


def silver_table(context: Context, files: list[str], only: Sequence[Slot] = ()) -> Relation:
    columns = {slot.name: slot.value for slot in only or context.dataset.slots}
    return Relation(f"{context.dataset.record}/silver", context.lake.root, files, columns)


def served_rows(engine: Engine, silver: Relation, *meanings: Meaning) -> Frame:
    """Numbered 0, with the columns that these rules read."""
    read = {name for meaning in meanings for part in meaning.reads for name in part.columns()}
    columns = {name: field for name, field in silver.columns.items() if field.value in read}
    return engine.table(replace(silver, columns=columns | {"source_row": ROW})).derive({ROW: tree.literal(0)})


def set_aside_keys(context: Context, files: list[str]) -> Relation:
    slots = [context.dataset.slots[name] for name in context.dataset.key]
    columns = {typed_key_column(slot.name): slot.value for slot in slots} | {"attempt_count": ATTEMPTS}
    return Relation(f"{context.dataset.record}/set_aside", context.lake.root, files, columns)


def load_past(context: Context, silver: Silver, before: int | None = None, pardoned: bool = False) -> Past:
    """`before` is a decision's id, to judge a version again as things stood when it came.

    Pardoned rows are judged as if nothing had failed before.
    """
    ledger, served, set_aside = context.ledger, [], []
    if context.dataset.appends:
        served = silver.files() if before is None else silver.files_of(set(ledger.promoted_versions(before)))
        set_aside = [] if pardoned else context.files.promoted(SET_ASIDE_LAYERS, before)
    attempts = set_aside_keys(context, set_aside)
    failures = Relation(attempts.name, attempts.lake, set_aside, {"row_hash": ROW_HASH})
    referenced = {
        name: _referenced(context.of(rule.dataset), rule, before) for name, rule in _references(context).items()
    }
    return Past(
        PriorRows(silver_table(context, served), attempts, failures), referenced, ledger.conventions(before), before
    )


def silver_at(target: Context, before: int | None) -> Silver | None:
    """As it was before that decision. None if it served no version then."""
    if not target.ledger.last_promotion(before):
        return None
    then = [commit.delta_version for commit in target.ledger.commits() if commit.id < before] if before else []
    return Silver(target.lake, target.dataset, then[-1] if then else None)


def _referenced(target: Context, reference: Reference, before: int | None) -> Relation | None:
    silver, slot = silver_at(target, before), target.dataset.slots[reference.column]
    if silver is None:
        return None
    return Relation(f"{target.dataset.record}/silver", target.lake.root, silver.files(), {slot.name: slot.value})
