"""Declared columns, and the names under which their cells travel through an engine."""

import re
import zoneinfo
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from dq_platform.expressions import tree, types
from dq_platform.expressions.tree import Expr
from dq_platform.expressions.types import Type
from dq_platform.model.fields import Constant, Strict, shaped, suggestion

ROW = tree.column("row_number", types.INTEGER)
MALFORMED_TEXT = tree.column("malformed_text", types.STRING)
# Why a row has that text and no cells. It is one of NOT_DATA_CAUSES for a line that was never meant as a row.
ROW_CAUSE = tree.column("row_cause", types.STRING)
TOTAL, NOTE, RULE = NOT_DATA_CAUSES = "is a total", "is a note after the data", "is a line of dashes"
IS_NOT_DATA = tree.test("in", ROW_CAUSE, value=NOT_DATA_CAUSES).is_true()
# Replaced by the version's time of arrival, so that judging it again gives the same verdict.
NOW = Expr("now", types.TIMESTAMP)

VERSION_COLUMN = "source_file_id"
LINEAGE = {
    VERSION_COLUMN: types.STRING,
    "source_row": types.INTEGER,
    "run_id": types.STRING,
    "ingestion_timestamp": types.TIMESTAMP,
}
SET_ASIDE_COLUMNS = ("error_code", "errors", "error_columns", "error_causes", "row_hash", "attempt_count", "raw_row")
RESOLUTION_COLUMNS = ("resolution", "resolved_by")
PARTITION_COLUMNS = ("year", "month")
HIDDEN_PREFIX = "_dq_"
COUNTED_FORMATS = {"epoch_s": 10**6, "epoch_ms": 10**3, "epoch_us": 1, "excel": 86_400 * 10**6}
"""The formats that write a time as a number, each with the microseconds in its unit."""

_TYPE_SCHEMA = {"anyOf": [{"enum": list(types.PLAIN_TYPES)}, {"type": "string", "pattern": r"^decimal\(\d+, ?\d+\)$"}]}
_Path = Annotated[Constant, shaped(r"[^.]+(?:\.[^.]+)*", "keys with a point between them, such as customer.country")]
_COUNTED = f"one of {', '.join(COUNTED_FORMATS)}"


def listed(names: Any) -> Any:
    """Lets a setting that takes several names take one without brackets."""
    return [names] if isinstance(names, str) else names


class Column(Strict):
    """A declared column: its type, and how its cells are read."""

    type: Annotated[Type, PlainValidator(types.parse_type), PlainSerializer(str), WithJsonSchema(_TYPE_SCHEMA)]
    description: str | None = None
    required: bool = False
    """An empty cell fails the row, and a file without the column is unreadable."""
    pii: bool = False
    """Values are masked in `dq quarantine` and never appear in a verdict."""
    aliases: list[Constant] = Field(default_factory=list)
    """Other names that the header may use."""
    position: PositiveInt | None = None
    """Which one to take, counted from 1, where the header has the column's name several times."""
    path: Annotated[list[_Path], BeforeValidator(listed, json_schema_input_type=str | list[str])] = Field(
        default_factory=list
    )
    """Where the value is in nested data, such as customer.country. Of several paths, the first that has a value."""
    nulls: list[Constant] = Field(default_factory=list)
    """Cells that mean "no value", besides the empty one."""
    case: Literal["upper", "lower"] | None = None
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Without it, the file's own values decide."""
    negative: Literal["CR", "DR"] | None = None
    """The mark of negative amounts. Without it, DR, as on a bank statement."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How 03/04/2026 is read. Without it, the file's own values decide."""
    formats: list[str] = Field(default_factory=list)
    """strptime formats, or epoch_s, epoch_ms, epoch_us or excel. With them, only these and ISO 8601 are read."""
    two_digit_years: Literal["past", "future"] | None = None
    """Whether 55 is 1955 or 2055. Without it, a year that would be over ten years ahead is ambiguous."""
    timezone: str = "UTC"
    """The zone of timestamps that name none."""

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        known = zoneinfo.available_timezones() - {"localtime", "Factory"}
        if zone not in known:
            raise ValueError(f"'{zone}' is not a time zone{suggestion(zone, known)}")
        return zone

    @field_validator("formats")
    @classmethod
    def _complete_formats(cls, formats: list[str]) -> list[str]:
        counted = [COUNTED_FORMATS[each] for each in formats if each in COUNTED_FORMATS]
        if counted != sorted(counted, reverse=True):
            raise ValueError("list the larger unit first, as in [epoch_s, epoch_ms], or seconds would fall in 1970")
        for pattern in (each for each in formats if each not in COUNTED_FORMATS):
            used = set(re.findall(r"%(\.f|.?)", pattern))
            if unknown := used - {*"YymbBdjaAHIpMSz%", ".f"}:
                raise ValueError(
                    f"%{min(unknown)} is not supported; use %Y %y %m %b %B %d %j %a %A %H %I %p %M %S %.f %z"
                )
            if not (used & {*"Yy"} and ("j" in used or (used & {*"mbB"} and "d" in used))):
                raise ValueError(f"'{pattern}' needs a year, a month and a day, or be {_COUNTED}")
            if bool(used & {*"HI"}) != ("M" in used) or ("I" in used) != ("p" in used):
                raise ValueError(f"'{pattern}' needs hours and minutes together, and %p with %I")
            for directive, needed in (("S", "M"), (".f", "S"), ("z", "M"), ("z", "Y")):
                if directive in used and needed not in used:
                    raise ValueError(f"'{pattern}' needs %{needed} with %{directive}")
        return formats

    @model_validator(mode="after")
    def _settings_fit_the_type(self) -> Self:
        applies = {
            "case": self.type == types.STRING,
            "decimal": self.type.is_number,
            "negative": self.type.is_number,
            "two_digit_years": self.type.is_temporal,
            "date_order": self.type.is_temporal,
            "formats": self.type.is_temporal,
            "timezone": self.type == types.TIMESTAMP,
        }
        if idle := [setting for setting, fits in applies.items() if setting in self.model_fields_set and not fits]:
            raise ValueError(f"{' and '.join(idle)} cannot be set on a {self.type} column")
        if self.type == types.DATE and any("%z" in pattern for pattern in self.formats):
            raise ValueError("a format with %z needs a timestamp column")
        return self


@dataclass(frozen=True)
class Slot:
    """One column inside an engine. Slots are numbered, so no name that a user chose ever reaches a query."""

    index: int
    name: str
    spec: Column
    required: bool
    is_derived: bool = False

    @property
    def value(self) -> Expr:
        """The typed value of the cell."""
        return tree.column(f"value_{self.index}", self.spec.type)

    @property
    def text(self) -> Expr:
        """The cell as it came. Null where printing the value gives the same."""
        return tree.column(f"text_{self.index}", types.STRING)

    @property
    def unreadable(self) -> Expr:
        """The flag for a cell that could not be read as its type, or computed."""
        return tree.flag(f"unreadable_{self.index}")


class Slots:
    """A dataset's columns in order, which can be looked up by name in any case."""

    def __init__(self, slots: Iterable[Slot], also_checked: Iterable[Slot] = ()) -> None:
        self._slots = list(slots)
        self.checked = sorted({s.index: s for s in (*also_checked, *self._slots)}.values(), key=lambda slot: slot.index)
        """With those that a processor has read and that are not served."""
        self._by_name = {slot.name.lower(): slot for slot in self._slots}
        self._parsed: dict[str, Expr] = {}

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._slots)

    def __getitem__(self, name: str) -> Slot:
        if name.lower() not in self._by_name:
            raise ValueError(f"there is no column '{name}'{suggestion(name, (slot.name for slot in self))}")
        return self._by_name[name.lower()]

    def used_by(self, *expressions: Expr) -> list[Slot]:
        """The slots whose values these expressions read."""
        used = {name for expression in expressions for name in expression.columns()}
        return [slot for slot in self if slot.value.value in used]

    def expression(self, text: str) -> Expr:
        """Parses a column's name, or SQL over the columns, into an expression."""
        if text.lower() in self._by_name:
            return self[text].value
        from dq_platform.expressions import sql  # sqlglot is slow to import, and most commands need no SQL

        if text not in self._parsed:  # each version's plan and contract ask again
            zones = {slot.value.value: slot.spec.timezone for slot in self if slot.spec.type == types.TIMESTAMP}
            self._parsed[text] = sql.parse(text, lambda name: self[name].value, zones)
        return self._parsed[text]

    def condition(self, text: str) -> Expr:
        """Parses text as `expression` does, and raises ValueError unless the result is Boolean."""
        found = self.expression(text)
        if found.type != types.BOOLEAN:
            raise ValueError(f"expected a condition that is true or false, found a {found.type} value")
        return found
