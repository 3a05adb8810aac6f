"""A dataset's declaration."""

import codecs
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from dq_platform.model import limits
from dq_platform.model.assertions import Action, AnyAssertion, Assertion, fingerprint
from dq_platform.model.columns import Column, Slots
from dq_platform.model.fields import Constant, Duration, Name, Strict

SEPARATORS = (",", ";", "\t", "|")
_AS_NUMBER = BeforeValidator(lambda text: int(text) if str(text).isdecimal() else text)


class Source(Strict):
    type: Literal["file"] = "file"
    path: str | None = None
    """The folder or S3 prefix that files land in. Defaults to landing/<name>."""
    format: Literal["csv", "parquet"] | None = None
    """Without it, each file's first bytes decide."""
    encoding: str | None = None
    """Needed only for files that are not UTF-8, UTF-16 or Windows-1252."""
    separator: Annotated[Literal[",", ";", "\t", "|"] | None, BeforeValidator(lambda s: "\t" if s == "tab" else s)] = (
        None
    )
    header: bool = True
    """Without a header, cells come in the order of `columns`."""
    rows_in_cells: bool = False
    """Accept quoted cells whose lines look like whole rows, which usually means a stray quote."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            b"\0\0\0\0".decode(name or "utf-8", "replace")
        except (LookupError, UnicodeError):
            raise ValueError(f"'{name}' is not a text encoding") from None
        return name and codecs.lookup(name).name


class Breaker(Strict):
    errors: int = Field(ge=0)
    """Opens when more rows than this fail with one code."""
    within: Duration


class Gate(Strict):
    ceiling: float = Field(default=0.02, ge=0, le=1)
    """The largest share of a file's rows that may be set aside."""
    approval: bool = False
    allow_empty: bool = False
    breaker: Breaker | None = None


class Dataset(Strict):
    version: Annotated[Literal[1], _AS_NUMBER]
    name: Name
    description: str | None = None
    owner: str | None = None
    tier: Annotated[Literal[1, 2, 3], _AS_NUMBER] = 1
    mode: Literal["append", "replace"] = "append"
    source: Source = Source()
    columns: dict[Constant, Column] = Field(min_length=1, max_length=limits.DECLARED_COLUMNS)
    key: list[str] = Field(default_factory=list)
    partition_by: str | None = None
    """A date or timestamp column. Silver is partitioned by its year and month."""
    upstream: list[Name] = Field(default_factory=list)
    """Datasets that this one is derived from."""
    gate: Gate = Gate()
    assertions: list[AnyAssertion] = Field(default_factory=list)

    @cached_property
    def slots(self) -> Slots:
        key = {name.lower() for name in self.key}
        return Slots(self.columns, [name for name in self.columns if name.lower() in key])

    @property
    def appends(self) -> bool:
        return self.mode == "append"

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the same file could be judged differently."""
        return fingerprint(self.model_dump(mode="json", exclude={"description", "owner", "gate", "upstream"}))

    def action_of(self, assertion: Assertion) -> Action:
        if assertion.action:
            return assertion.action
        if assertion.judges_rows:
            return "quarantine"
        return "advise" if self.tier == 3 else "block"
