"""Compiles columns and assertions into marks on rows and measurements of the whole."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dq_platform.engines.base import Engine, Frame, Scan, Table
from dq_platform.model import records
from dq_platform.model.assertions import Assertion, Measurement, Reference, RowTest, Uniqueness, fingerprint
from dq_platform.model.columns import MALFORMED_TEXT, Slot, Slots
from dq_platform.model.expressions import tree
from dq_platform.model.expressions.tree import Expr


@dataclass(frozen=True)
class Mark:
    """One way for a row to fail. `flag` is the field that says whether it did."""

    flag: Expr
    assertion: str
    code: str
    columns: tuple[str, ...]
    test: RowTest | Reference | Uniqueness


@dataclass(frozen=True)
class Plan:
    marks: tuple[Mark, ...]
    """In the order in which a row's failures are listed."""
    measurements: dict[str, Measurement]
    undecidable: dict[str, str]
    """Assertions that cannot run, with the reason."""
    versions: dict[str, str]
    """Every assertion's version."""
    private: frozenset[str]
    """Assertions whose measured value would give away a pii column."""


def assertion_versions(slots: Slots, assertions: Sequence[Assertion]) -> dict[str, str]:
    columns = {slot.name: [str(slot.spec.type), slot.required] for slot in slots}
    return {records.COLUMNS_CHECK: fingerprint(columns)} | {
        rule.name: fingerprint(rule.definition) for rule in assertions
    }


def compile_plan(slots: Slots, assertions: Sequence[Assertion], referenced: Mapping[str, Table | None]) -> Plan:
    """`referenced` holds, by assertion, the table that it refers to, or None while nothing is served there."""
    meanings = {assertion.name: assertion.meaning(slots) for assertion in assertions}
    undecidable = {
        name: f"{meaning.dataset} has no promoted version to look in"
        for name, meaning in meanings.items()
        if isinstance(meaning, Reference) and referenced[name] is None
    }
    ordered = list(_column_failures(slots))
    several = len(list(slots))
    for assertion in assertions:
        meaning = meanings[assertion.name]
        if isinstance(meaning, Measurement) or assertion.name in undecidable:
            continue
        used = slots.used_by(*_expressions(meaning))
        about = [slots[name]] if (name := getattr(assertion, "column", None)) else used
        if isinstance(meaning, RowTest):
            # A cell that could not be read leaves the rules that need it undecided.
            meaning = RowTest(
                tree.all_of([meaning.fails, MALFORMED_TEXT.is_null(), *(~slot.unreadable for slot in used)])
            )
        place = several + 1 if isinstance(meaning, Uniqueness) else about[0].index if len(about) == 1 else several
        ordered.append((place, assertion.name, assertion.error_code, about, meaning))
    ordered.sort(key=lambda failure: failure[0])
    marks = tuple(
        Mark(tree.flag(f"mark_{number}"), name, code, tuple(slot.name for slot in about), test)
        for number, (_, name, code, about, test) in enumerate(ordered)
    )
    measurements = {name: meaning for name, meaning in meanings.items() if isinstance(meaning, Measurement)}
    private = frozenset(
        name for name, m in measurements.items() if any(slot.spec.pii for slot in slots.used_by(m.value))
    )
    return Plan(marks, measurements, undecidable, assertion_versions(slots, assertions), private)


def _expressions(test: RowTest | Reference | Uniqueness) -> tuple[Expr, ...]:
    if isinstance(test, Uniqueness):
        return test.parts
    return (test.fails if isinstance(test, RowTest) else test.value,)


def _column_failures(slots: Slots) -> Iterator[tuple[int, str, str, list[Slot], RowTest | Reference | Uniqueness]]:
    check, malformed = records.COLUMNS_CHECK, MALFORMED_TEXT.is_set()
    yield -2, check, records.MALFORMED_ROW, [], RowTest(malformed)
    for slot in slots:
        if slot.required:
            yield (
                -1,
                check,
                records.NULL_VALUE_ERROR,
                [slot],
                RowTest(slot.value.is_null() & ~slot.unreadable & ~malformed),
            )
        if slot.spec.type.kind != "string":
            code = records.TIMESTAMP_ERROR if slot.spec.type.is_temporal else records.TYPE_ERROR
            yield slot.index, check, code, [slot], RowTest(slot.unreadable)


def mark_rows(rows: Frame, plan: Plan, scan: Scan, engine: Engine, referenced: Mapping[str, Table | None]) -> Frame:
    """Adds, in one pass, every mark that a row earns by itself. Those for uniqueness depend on which rows are valid."""
    for mark in plan.marks:
        if isinstance(mark.test, Reference) and (table := referenced[mark.assertion]):
            value = tree.column(f"{mark.flag.value}_value", mark.test.value.type)
            used = scan.rows().select({value: mark.test.value}).where(value.is_set()).distinct().stored()
            known = engine.matching(table, table.fields, used).select({value: table.fields[0]})
            rows = rows.derive({value: mark.test.value}).flagged(mark.flag, used.join(known, [value], "anti").stored())
            rows = rows.only(*(field for field in rows.fields if field != value))
    return rows.derive({mark.flag: mark.test.fails for mark in plan.marks if isinstance(mark.test, RowTest)})
