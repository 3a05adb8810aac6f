"""The schema registry: each shape that a dataset has served, read from the record of its promotions."""

from dataclasses import dataclass, replace
from datetime import datetime

from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Context
from dq_platform.tables.delta import Silver

Columns = dict[str, str]


@dataclass(frozen=True)
class Shape:
    schema_v: str
    since: datetime | None
    """None for what the YAML declares and no version has been promoted under."""
    version: str | None
    columns: Columns
    changes: list[str]
    table: str
    is_refused: bool = False


def described(dataset: Dataset) -> Columns:
    return {slot.name: f"{slot.spec.type}{', required' * slot.required}" for slot in dataset.slots}


def _differences(old: Columns, new: Columns) -> list[str]:
    return [
        *(f"{name}: added as {kind}" for name, kind in new.items() if name not in old),
        *(f"{name}: {old[name]} to {kind}" for name, kind in new.items() if old.get(name, kind) != kind),
        *(f"{name}: removed" for name in old if name not in new),
    ]


def at_schema(context: Context, schema_v: str) -> Context:
    return replace(context, dataset=context.dataset.changed(schema_v=schema_v))


def shapes(context: Context) -> list[Shape]:
    found: list[Shape] = []

    def add(schema_v: str, since: datetime | None, version: str | None, columns: Columns) -> None:
        if not found or (found[-1].schema_v, found[-1].columns) != (schema_v, columns):
            changes = _differences(found[-1].columns, columns) if found else []
            table = context.lake.silver(at_schema(context, schema_v).dataset)
            found.append(Shape(schema_v, since, version, columns, changes, str(table)))

    for schema_v, since, version, definition in context.track_record.shapes():
        declared = {
            name: column["type"] + ", required" * column.get("required", False)
            for name, column in definition.get("columns", {}).items()
        }
        add(schema_v, since, version, definition.get("served", declared))
    add(context.dataset.schema_v, None, None, described(context.dataset))
    if not all(change.is_compatible for change in Silver(context.lake, context.dataset).changes()):
        found[-1] = replace(found[-1], is_refused=True)
    return found


def served_under(context: Context, schema_v: str) -> list[Version]:
    """The versions that another of the dataset's tables serves, oldest first."""
    ledger = at_schema(context, schema_v).ledger
    promoted = ledger.promoted_versions()
    if schema_v == context.dataset.schema_v or not promoted:
        raise UsageError(
            f"{schema_v} is not an earlier table of this dataset. `dq schema {context.dataset.name}` lists them."
        )
    return [ledger.version(id) for id in (promoted if context.dataset.appends else promoted[-1:])]
