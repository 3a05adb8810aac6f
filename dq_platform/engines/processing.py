"""Runs a dataset's processors on each block as it is read, which is in the same place on every engine."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from dq_platform.engines.polars_expressions import to_polars
from dq_platform.expressions import tree
from dq_platform.expressions.tree import Expr
from dq_platform.lake.schemas import dtype
from dq_platform.model.columns import MALFORMED_TEXT, ROW, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.error_texts import described
from dq_platform.model.errors import DqError
from dq_platform.model.processors import Derivation, Filter, ProcessorSettings
from dq_platform.model.protocols import Processor
from dq_platform.model.records import Heading
from dq_platform.readers.blocks import Assumptions, Background, Reader, Survey

ProcessorBuilder = Callable[[ProcessorSettings], Processor]
# A row that one filter could not read is on its way to quarantine, and no later filter may take it.
_STUCK = tree.flag("stuck")


def processed(reader: Reader, dataset: Dataset, build: ProcessorBuilder) -> Reader:
    """Wraps a reader of `dataset.as_read`, so that its blocks come out with the dataset's processors applied."""
    if not dataset.processors:
        return reader
    own = (step.how for step in dataset.flow.steps if isinstance(step, Derivation))
    return _Processed(reader, dataset, [(how, build(how)) for how in own if isinstance(how, ProcessorSettings)])


def _lacks_input(inputs: Sequence[Slot]) -> Expr:
    absent = (slot.value.is_null() for slot in inputs if slot.required)
    return tree.any_of([*(slot.unreadable for slot in inputs), *absent])


def _filtered(rows: pl.DataFrame, step: Filter) -> pl.DataFrame:
    (slot,), fault = step.inputs, tree.cannot_compute(step.keeps)
    stuck = tree.any_of([_STUCK, MALFORMED_TEXT.is_set(), _lacks_input(step.inputs), fault])
    flags = {_STUCK.value: to_polars(stuck), slot.unreadable.value: to_polars(slot.unreadable | fault)}
    return rows.with_columns(**flags).filter(to_polars(_STUCK | step.keeps.is_true()))


def _settled(rows: pl.DataFrame, step: Derivation, fault: Expr) -> pl.DataFrame:
    """What could not be computed is like a cell that could not be read."""
    lost = to_polars((_lacks_input(step.inputs) | fault) & MALFORMED_TEXT.is_null())
    return rows.with_columns(
        column
        for slot in step.outputs
        for column in (
            pl.when(~lost & to_polars(MALFORMED_TEXT.is_null())).then(slot.value.value).alias(slot.value.value),
            pl.lit(None, pl.String).alias(slot.text.value),
            lost.alias(slot.unreadable.value),
        )
    )


def _by_python(rows: pl.DataFrame, step: Derivation, name: str, processor: Processor) -> list[pl.Series]:
    if rows.is_empty():
        return [pl.Series(slot.value.value, dtype=dtype(slot.spec.type)) for slot in step.outputs]
    given = rows.select(pl.col(slot.value.value).alias(slot.name) for slot in step.inputs).to_arrow().combine_chunks()
    try:
        answer = pl.DataFrame(processor.process(given.to_batches()[0]))
    except Exception as error:
        fault = DqError(f"The processor {name} raised {described(error)}.")
        fault.add_note("".join(traceback.format_exception(error)))  # Spark brings back an error without its cause
        raise fault from None
    if len(answer) != len(rows) or not {slot.name for slot in step.outputs} <= set(answer.columns):
        raise DqError(f"The processor {name} must give one row for each row, with the columns that it writes.")
    made = []
    for slot in step.outputs:
        values = answer[slot.name]
        made.append(values.cast(dtype(slot.spec.type), strict=False).alias(slot.value.value))
        if not made[-1].cast(values.dtype, strict=False).eq_missing(values).all():
            raise DqError(f"The processor {name} gave {slot.name} values that do not fit a {slot.spec.type} column.")
    return made


@dataclass(frozen=True)
class _Processed:
    """A reader that applies the processors to each block of another."""

    inner: Reader
    dataset: Dataset
    built: list[tuple[ProcessorSettings, Processor]]

    @property
    def blocks(self) -> int:
        return self.inner.blocks

    @property
    def drift(self) -> Sequence[str]:
        return self.inner.drift

    @property
    def headings(self) -> Sequence[Heading]:
        return self.inner.headings

    @property
    def is_export(self) -> bool:
        return self.inner.is_export

    @property
    def section(self) -> str:
        return self.inner.section

    @property
    def omits_unused(self) -> bool:
        return self.inner.omits_unused

    def guess(self, background: Background) -> Assumptions:
        return self.inner.guess(background)

    def surplus_cells(self, survey: Survey) -> int:
        return self.inner.surplus_cells(survey)

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        rows, survey = self.inner.read(block, assumed)
        if survey.unreadable:
            return rows, survey
        place = pl.int_range(1, pl.len() + 1, dtype=pl.Int64).alias(ROW.value)
        rows = rows.with_columns(place, pl.lit(False).alias(_STUCK.value))
        for step in self.dataset.flow.steps:
            if isinstance(step, Filter):
                rows = _filtered(rows, step)
            elif isinstance(step.how, Expr):
                derived = rows.with_columns(to_polars(step.how).alias(step.outputs[0].value.value))
                rows = _settled(derived, step, tree.cannot_compute(step.how))
            else:
                processor = next(built for how, built in self.built if how == step.how)
                rows = _settled(rows.with_columns(_by_python(rows, step, step.how.type, processor)), step, tree.FALSE)
        kept = rows.select(field.value for field in self.dataset.fields)
        return kept, replace(survey, filtered=survey.rows - len(kept))
