"""Where a dataset's rows come from."""

import codecs
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, WithJsonSchema, field_validator, model_validator

from dq_platform import limits
from dq_platform.model.fields import Constant, Cron, Duration, Place, Strict, Variable, shaped, suggestion
from dq_platform.model.protocols import ReadFile

SEPARATORS = (",", ";", "\t", "|")
FORMATS = ["csv", "fixed", "json", "jsonl", "parquet", "avro", "orc", "xlsx", "xls", "ods"]
AUTO, NONE = "auto", "none"
_Character = Annotated[str, shaped(r"[^\w\r\n]|_", "one character that is not a letter or a digit")]
_Mark = Annotated[
    str,
    shaped(rf"[^\w\s]|{AUTO}|{NONE}", f"one punctuation character, or {NONE}"),
    BeforeValidator(lambda mark: NONE if mark in (None, False, "", "false") else mark),
]
_WILDCARD = re.compile(r"[*?]|\[.+\]")


class ReadyWhen(Strict):
    """The file that shows a folder to be complete."""

    marker: str | None = None
    """The name, or a glob pattern, of a file that is written last."""
    manifest: str | None = None
    """The name, or a glob pattern, of a file that lists the folder's data files."""

    @model_validator(mode="after")
    def _one_name(self) -> Self:
        if (self.marker is None) == (self.manifest is None):
            raise ValueError("give either marker or manifest")
        if not self.name.strip() or "/" in self.name:
            raise ValueError(f"'{self.name}' must be a file's name, without a folder")
        return self

    @property
    def name(self) -> str:
        """The name or pattern of the marker or the manifest."""
        return self.marker or self.manifest or ""


def _marker_or_manifest(setting: Any) -> Any:
    if not isinstance(setting, str):
        return setting
    return {"manifest" if "manifest" in setting.lower() else "marker": setting}


class FileSource(Strict):
    """A source whose files land in a folder or on S3."""

    plugin_formats: ClassVar[Mapping[str, ReadFile]] = {}

    type: Literal["file"] = "file"
    path: Place | None = None
    """A folder, an S3 prefix or a glob pattern (by default landing/<name>)."""
    format: Annotated[str, WithJsonSchema({"anyOf": [{"enum": FORMATS}, {"type": "string"}]})] | None = None
    """Without it, each file's first bytes decide. A plugin can add formats."""
    encoding: str | None = None
    """Without it, each file's own bytes decide."""
    separator: Annotated[_Character, BeforeValidator(lambda s: "\t" if s == "tab" else s)] | None = None
    """Any one character, or `tab`. Without it, the header decides."""
    quote: _Mark = AUTO
    """The character around cells that hold a separator, or `none`."""
    escape: _Mark = AUTO
    """The character before a quote inside a quoted cell, or `none` where such quotes are doubled."""
    widths: list[PositiveInt] = Field(default_factory=list, max_length=limits.FILE_COLUMNS)
    """The characters in each column of a fixed-width file."""
    locale: str | None = None
    """The language of month names, such as de or pt_BR. English ones are always read."""
    records: Constant | None = None
    """The key of the array that holds a JSON file's rows, such as data or result.items."""
    sheet: Constant | None = None
    """The workbook's sheet, where more than one has the declared columns. With *, every sheet whose name fits."""
    ignore_columns: list[Constant] = Field(default_factory=list)
    """Columns of the files that are none of the declared ones, although they came when one went."""
    keep_totals: bool = False
    """Serve totals and subtotals as rows."""
    header: bool = True
    """Without a header, cells come in the order of `columns`."""
    rows_in_cells: bool = False
    """Accept quoted cells whose lines look like whole rows, which usually means a stray quote."""
    delivery: Literal["file", "folder"] | None = None
    """What one version is made from. Without it, `part-*` files go by folder, and other files alone."""
    ready_when: Annotated[
        ReadyWhen | None, BeforeValidator(_marker_or_manifest, json_schema_input_type=ReadyWhen | str | None)
    ] = None
    """With `delivery: folder`, the marker or manifest that completes a folder. By default, the marker _SUCCESS."""

    @model_validator(mode="after")
    def _delivery_applies(self) -> Self:
        if self.ready_when and self.delivery != "folder":
            raise ValueError("ready_when needs `delivery: folder`")
        return self

    @model_validator(mode="after")
    def _text_can_be_split(self) -> Self:
        if self.separator and self.separator in ('"' if self.quote == AUTO else self.quote, self.escape):
            raise ValueError("the separator cannot be the quote or the escape too")
        if (self.format == "fixed") != bool(self.widths) and self.format is not None:
            raise ValueError("`format: fixed` and widths go together")
        return self

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is not None and name not in (known := [*FORMATS, *cls.plugin_formats]):
            raise ValueError(f"'{name}' is not a format{suggestion(name, known)}")
        return name

    @field_validator("locale")
    @classmethod
    def _known_locale(cls, name: str | None) -> str | None:
        import babel

        try:
            return name and str(babel.Locale.parse(name.replace("-", "_")))
        except (babel.UnknownLocaleError, ValueError):
            raise ValueError(f"'{name}' is not a locale such as de, fr or pt_BR") from None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            b"\0\0\0\0".decode(name or "utf-8", "replace")
        except (LookupError, UnicodeError):
            raise ValueError(f"'{name}' is not a text encoding") from None
        return name and codecs.lookup(name).name

    def folder_and_pattern(self, dataset: str) -> tuple[str, str | None]:
        """Splits the path into a folder and a glob pattern, before its first part with a wildcard."""
        parts = (self.path or f"landing/{dataset}").split("/")
        first = next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
        return "/".join(parts[:first]) or ".", "/".join(parts[first:]) or None


class Cursor(Strict):
    """The column by which each extract takes only new rows."""

    column: str
    """An integer, date or timestamp column that grows as rows are added."""
    overlap: Constant | None = None
    """How far before the last promoted value each extract starts: a number, or a duration."""
    compare: Annotated[Duration | Literal["never"], WithJsonSchema({"type": "string"})] = timedelta(days=1)
    """How often the source's keys are compared with silver's, to find rows that the cursor has missed."""


class SourceSettings(Strict):
    """A source that is asked for its rows. Each answer is kept in bronze, as a version."""

    type: str
    schedule: Cron | None = None
    """A cron expression, in UTC. Without it, only `dq run` extracts."""
    cursor: Cursor | None = None


class SqlSource(SourceSettings):
    """A source whose rows are the result of an SQL query."""

    type: Literal["sql"]
    connection_url_env: Variable
    """The environment variable that holds the database's SQLAlchemy URL."""
    query: str
    parameters: dict[str, Constant] = Field(default_factory=dict)
    """Bound to the query's :names."""


def _files_by_default(source: Any) -> Any:
    return {"type": "file", **source} if isinstance(source, dict) else source


BY_TYPE = Field(discriminator="type")
FILES_BY_DEFAULT = BeforeValidator(_files_by_default)
