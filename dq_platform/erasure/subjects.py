"""Reads who is to be erased, from a condition or from a file."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import polars as pl
import sqlglot
from sqlglot import exp

from dq_platform import limits
from dq_platform.expressions import types
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import dtype
from dq_platform.model.columns import Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable, UsageError
from dq_platform.model.fields import suggestion
from dq_platform.model.sources import FileSource
from dq_platform.readers import blocks, cells
from dq_platform.readers.conventions import Convention
from dq_platform.readers.delivery import open_delivery
from dq_platform.readers.spans import one_by_one
from dq_platform.validation.erased import digest, in_any_case, joined, slot_named

_ONLY_VALUES = (
    "A subject is named by its values, so that later rows can be told too: use =, IN, AND and OR. "
    "For any other condition, write the keys that `dq query` finds to a file, and give that as --subjects."
)
_TOO_MANY = f"One erasure takes at most {limits.SUBJECTS:,} subjects."


@dataclass(frozen=True)
class Subjects:
    """Who is to be erased: each row of each table is one subject, by its values in some of the dataset's columns."""

    tables: Sequence[pl.DataFrame]

    @property
    def count(self) -> int:
        """How many they are."""
        return sum(map(len, self.tables))

    def digests(self, key: bytes) -> dict[tuple[str, ...], set[str]]:
        """Their keyed digests, by the columns that they are of."""
        texts = {tuple(it.columns): joined(it.get_columns()) for it in self.tables}
        return {names: {digest(key, text) for text in (*it, *in_any_case(it))} for names, it in texts.items()}

    @property
    def cells(self) -> list[set[str]]:
        """Each one's values, as a file would have them."""
        return [set(row) for it in self.tables for row in it.select(pl.all().cast(pl.String).str.to_lowercase()).rows()]

    @property
    def texts(self) -> list[str]:
        """The values of those that are named by one column of text."""
        return [text for it in self.tables if it.dtypes == [pl.String] for text in it.to_series()]


def _slot(dataset: Dataset, name: str) -> Slot:
    if not (slot := slot_named(dataset, name)):
        raise UsageError(f"{dataset.name} has no column '{name}'{suggestion(name, dataset.shape)}")
    if slot.spec.type == types.FLOAT:
        raise UsageError(f"{slot.name} is a float, which names nobody exactly.")
    return slot


def _constant(node: Any) -> str:
    if isinstance(node, exp.Neg):
        return f"-{_constant(node.this)}"
    if not isinstance(node, exp.Literal | exp.Boolean):
        raise UsageError(_ONLY_VALUES)
    return str(node.this)


def _alternatives(node: Any) -> Iterator[list[tuple[str, str]]]:
    """Each way for a condition to hold, as names of columns with values."""
    node = node.unnest()
    if isinstance(node, exp.Or):
        yield from (each for part in node.flatten() for each in _alternatives(part))
    elif isinstance(node, exp.And):
        yield from ([pair for way in ways for pair in way] for ways in product(*map(_alternatives, node.flatten())))
    elif (
        isinstance(node, exp.EQ | exp.In)
        and isinstance(node.this, exp.Column)
        and (node.expression or node.expressions)
    ):
        yield from ([(node.this.name, _constant(each))] for each in node.expressions or [node.expression])
    else:
        raise UsageError(_ONLY_VALUES)


def _parsed(text: str, kind: types.Type) -> Any:
    """A value that the column could only hold rounded is nobody's."""
    value = types.parse_value(text, kind)
    if kind.is_exact and value != round(value, kind.scale):
        raise ValueError
    return int(value) if kind == types.INTEGER else value


def _typed(slot: Slot, texts: list[str]) -> pl.Series:
    if slot.spec.type == types.STRING:
        values = cells.from_text(pl.Series(texts), slot.spec, Convention()).value
    else:
        try:
            values = pl.Series([_parsed(text, slot.spec.type) for text in texts], dtype=dtype(slot.spec.type))
        except (ValueError, TypeError, ArithmeticError, pl.exceptions.PolarsError):
            raise UsageError(f"A value for {slot.name} is no {slot.spec.type}.") from None
    if values.has_nulls():
        raise UsageError(f"An empty {slot.name} names nobody.")
    return values.alias(slot.name)


def from_condition(dataset: Dataset, condition: str) -> Subjects:
    """The subjects that a condition such as `email = 'a@example.com'` names."""
    try:
        parsed = sqlglot.parse_one(condition)
    except sqlglot.errors.SqlglotError:
        raise UsageError(
            "The condition does not parse. Put text in single quotes, as in email = 'a@example.com'."
        ) from None
    by_columns = defaultdict[tuple[str, ...], list[list[str]]](list)
    for number, way in enumerate(_alternatives(parsed), 1):
        if len(values := {_slot(dataset, name).name: value for name, value in way}) < len(way):
            raise UsageError("A column cannot have two values at once. Put OR between them.")
        if number > limits.SUBJECTS:
            raise UsageError(_TOO_MANY)
        by_columns[names := tuple(sorted(values))].append([values[name] for name in names])
    return Subjects(
        [
            pl.DataFrame(
                [_typed(_slot(dataset, name), [row[at] for row in rows]) for at, name in enumerate(names)]
            ).unique()
            for names, rows in by_columns.items()
        ]
    )


def from_file(dataset: Dataset, file: Location) -> Subjects:
    """The subjects in a file of any format that is read, one to a row, under a header that names their columns."""
    declared = {slot.name: slot.spec for slot in dataset.as_read.slots}
    known = {slot.name: slot.spec for slot in dataset.slots if slot.name.lower() not in map(str.lower, declared)}
    columns = {name: spec.model_copy(update={"required": False}) for name, spec in (declared | known).items()}
    plain = Dataset.model_construct(version=1, name=dataset.name, columns=columns, source=FileSource())
    found: list[pl.DataFrame] = []

    def read_all(assumed: blocks.Assumptions) -> list[blocks.Survey]:
        parts = [reader.read(block, assumed) for block in range(reader.blocks)]
        found[:] = [rows for rows, _ in parts]
        return [survey for _, survey in parts]

    try:
        with tempfile.TemporaryDirectory(prefix="dq-subjects-") as scratch:
            reader = open_delivery(plain, [DeliveredFile(file.name, file)], Location(scratch)).reader(one_by_one)
            count = blocks.settle(reader, blocks.Background(), read_all).rows
    except Unreadable as error:
        raise UsageError(f"{file.name}: {error}") from None
    named = sorted(each.label for each in reader.headings if each.label in columns)
    if not (count and named) or count > limits.SUBJECTS:
        raise UsageError(_TOO_MANY if count and named else f"{file.name} names nobody.")
    rows = pl.concat(found).select(
        pl.col(plain.slots[name].value.value).alias(_slot(dataset, name).name) for name in named
    )
    for column in (each for each in rows if each.has_nulls()):
        raise UsageError(f"Row {column.is_null().arg_true()[0] + 1:,} of {file.name} has no readable {column.name}.")
    return Subjects([rows.unique()])
