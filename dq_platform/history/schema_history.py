"""The schema registry: each shape that a dataset has served, read from the record of its promotions."""

from dataclasses import dataclass, replace
from datetime import datetime

from dq_platform.record.judgements import served_shape
from dq_platform.tables.evolution import identity_changes
from dq_platform.tables.silver import SilverTable

Columns = dict[str, str]


@dataclass(frozen=True)
class Shape:
    """One set of columns that a dataset has had."""

    schema_v: str
    since: datetime | None
    """None for what the YAML declares and no version has been promoted under."""
    version: str | None
    columns: Columns
    changes: list[str]
    table: str
    is_refused: bool = False


def _differences(old: Columns, new: Columns) -> list[str]:
    return [
        *(f"{name}: added as {kind}" for name, kind in new.items() if name not in old),
        *(f"{name}: {old[name]} to {kind}" for name, kind in new.items() if old.get(name, kind) != kind),
        *(f"{name}: removed" for name in old if name not in new),
    ]


def shapes(table: SilverTable) -> list[Shape]:
    """Each shape that a dataset has served under any `schema_v`, and last the one that is declared."""
    dataset = table.dataset
    found: list[Shape] = []

    def add(schema_v: str, since: datetime | None, version: str | None, columns: Columns) -> None:
        if not found or (found[-1].schema_v, found[-1].columns) != (schema_v, columns):
            changes = _differences(found[-1].columns, columns) if found else []
            place = table.lake.silver(dataset.changed(schema_v=schema_v).record)
            found.append(Shape(schema_v, since, version, columns, changes, str(place)))

    for schema_v, since, version, definition in table.record.deliveries.shapes():
        add(schema_v, since, version, served_shape(definition))
    add(dataset.schema_v, None, None, dataset.shape)
    if not all(change.is_compatible for change in table.changes()):
        others = [each.what for each in identity_changes(table.record, dataset)]
        found[-1] = replace(found[-1], changes=[*found[-1].changes, *others], is_refused=True)
    return found
