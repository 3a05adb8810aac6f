"""Drafts a dataset from a delivery."""

import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from dq_platform import limits
from dq_platform.authoring.drafting import names, proof
from dq_platform.authoring.drafting.columns import ENOUGH_ROWS, DraftColumn, draft_column, usual_ways
from dq_platform.authoring.drafting.rules import DraftRule, draft_rules
from dq_platform.authoring.drafting.summary import Summary
from dq_platform.expressions import types
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT
from dq_platform.model.dataset import Dataset, Gate
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import plain_name
from dq_platform.readers.delivery import OpenDelivery
from dq_platform.readers.outline import Outline, outline

_REMARK = r"(?i)^(?:(?:grand |sub-? ?)?totals?:?$|(?:source|notes?):)"


@dataclass
class Draft:
    """A dataset as it is drafted from a file, with the warnings for its author."""

    name: str
    source: dict[str, Any]
    rows: int = 0
    remarks: int = 0
    """Rows that are totals or notes."""
    columns: list[DraftColumn] = field(default_factory=list)
    key: str | None = None
    gate: dict[str, Any] = field(default_factory=dict)
    rules: list[DraftRule] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Those on the file as a whole."""

    @property
    def all_warnings(self) -> list[str]:
        """The warnings about the file and about each column."""
        return [*self.warnings, *(f"{column.name}: {text}" for column in self.columns for text in column.warnings)]

    def declaring(self, columns: dict[str, Any]) -> Dataset:
        """The drafted dataset with just these columns."""
        return Dataset.model_validate({"version": 1, "name": self.name, "source": self.source, "columns": columns})


def draft_dataset(files: Location | Sequence[DeliveredFile], name: str) -> Draft:
    """Drafts a dataset under which a file, or the files of one delivery, pass the gate."""
    files = [DeliveredFile(files.name, files)] if isinstance(files, Location) else files
    with tempfile.TemporaryDirectory() as scratch:
        delivery, found = outline(files, Location(scratch))
        draft = Draft(name, found.source)
        _draft_columns(draft, delivery, found)
        key = _likely_key(draft.columns)
        declared = draft.declaring({column.name: column.declaration for column in draft.columns})
        proven = proof.prove(delivery, declared, key, Path(scratch))
    draft.rows, draft.key = proven.rows, key if proven.is_unique else None
    draft.rules = draft_rules(draft.columns)
    _let_through(draft, proven)
    return draft


def _draft_columns(draft: Draft, delivery: OpenDelivery, found: Outline) -> None:
    headers = _usable_headers(draft, found)
    aliases = {
        name: {} if plain_name(name) == plain_name(header) else {"aliases": [header]}
        for name, header in headers.items()
    }
    as_text = draft.declaring({name: {"type": "string"} | aliases[name] for name in headers})
    summaries = [Summary(name, found.stored.get(header)) for name, header in headers.items()]
    for rows in proof.blocks(delivery, as_text, "reading"):
        sound = rows.filter(pl.col(MALFORMED_TEXT.value).is_null())
        data = sound if found.stored else sound.filter(~_is_remark(as_text))
        draft.remarks += len(sound) - len(data)
        for slot, summary in zip(as_text.slots, summaries, strict=True):
            summary.add(data[slot.value.value])
    usual = usual_ways(summaries, found.usual_mark)
    draft.columns = [draft_column(summary, usual) for summary in summaries]
    for column in draft.columns:
        column.settings |= aliases[column.name]


def _is_remark(dataset: Dataset) -> pl.Expr:
    """A total or a note would turn a column of dates into text, and make every other optional."""
    cells = [pl.col(slot.value.value) for slot in dataset.slots]
    has_gaps = 3 * pl.sum_horizontal(cell.is_null() for cell in cells) >= len(cells)
    return (has_gaps & pl.coalesce(cells).str.contains(_REMARK)).fill_null(False)


def _usable_headers(draft: Draft, found: Outline) -> dict[str, str]:
    """By the name that each is declared under."""
    if found.source.get("header") is False:
        draft.warnings.append("Assumed that the file has no header, as its first row holds data. Name the columns.")
    if "sheet" in found.source:
        draft.warnings.append("The workbook has several sheets, and the fullest was taken. Check `source.sheet`.")
    times, usable = Counter(map(plain_name, found.names)), dict[str, str]()
    last_named = max((at for at, header in enumerate(found.names) if header.strip()), default=0)
    for number, header in enumerate(found.names[: last_named + 1], 1):
        if not header.strip():
            draft.warnings.append(f"Column {number} is left out, because it has no name.")
        elif times[plain_name(header)] > 1:
            draft.warnings.append(f"Column {number} ({header}) is left out, because another has the same name.")
        elif found.stored.get(header, types.STRING) is None:
            draft.warnings.append(f"Column {number} ({header}) is left out: it holds lists, structs or bytes.")
        else:
            usable[names.declarable(header, [*found.names, *usable])] = header
    if not usable:
        raise Unreadable("No column can be declared: each needs a name of its own, and single values.")
    if len(usable) > limits.DECLARED_COLUMNS:
        raise Unreadable(f"The file has more than the {limits.DECLARED_COLUMNS:,} columns that a dataset can declare.")
    return usable


def _likely_key(columns: list[DraftColumn]) -> str | None:
    """Only the first identifier. Later ones usually point at other tables, and are unique by chance."""
    named = [column for column in columns if names.hints(column.name, names.IDENTIFIER)]
    first = columns[0].summary
    is_code = columns[0].type == types.STRING and first.traits["digit"] == first.rows and first.may_be_a_code
    for column in [*columns[:is_code], *named[:1]]:
        if column.required and not column.summary.repeats and column.type in (types.STRING, types.INTEGER):
            is_foreign = column.pii and column is not columns[0] and not column.summary.counter.rises
            return None if is_foreign else column.name
    return None


def _let_through(draft: Draft, proven: proof.Proof) -> None:
    if not proven.rows:
        draft.gate["allow_empty"] = True
        draft.warnings.append("The file has no rows, so no type is known and the gate allows empty files.")
    elif proven.rows < ENOUGH_ROWS:
        draft.warnings.append(f"Under {ENOUGH_ROWS} rows are too few to draft a key, `required` or bounds from.")
    if proven.failing:
        draft.warnings.append(f"Rows that are malformed or do not fit, and will be quarantined: {proven.failing:,}.")
    if draft.remarks:
        draft.warnings.append(f"Rows taken for totals or notes, which the draft need not fit: {draft.remarks:,}.")
    if (most := proven.failing + draft.remarks) > Gate().ceiling * proven.rows:
        draft.gate["ceiling"] = min(100, math.floor(100 * most / proven.rows) + 1) / 100
        draft.warnings.append("The gate's ceiling is raised to let this file through.")
