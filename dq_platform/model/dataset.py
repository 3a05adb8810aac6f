"""A dataset's declaration."""

from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from dq_platform import limits
from dq_platform.expressions.tree import Expr
from dq_platform.model.assertions import AnyAssertion
from dq_platform.model.assertions.base import Assertion
from dq_platform.model.assertions.deliveries import Drift, Freshness
from dq_platform.model.assertions.identity import References
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.model.columns import MALFORMED_TEXT, ROW, ROW_CAUSE, Column, Slots
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import Constant, Duration, Name, Size, Strict, Tolerance, fingerprint, loose_name, shaped
from dq_platform.model.merge import Merge, Merging
from dq_platform.model.modes import MODES, External, Mode
from dq_platform.model.processors import (
    Derivation,
    DeriveColumn,
    Filter,
    FilterRows,
    Flow,
    RenameColumns,
    SelectColumns,
)
from dq_platform.model.records import COLUMNS_CHECK, CONTRACT_CHECK, Consequence
from dq_platform.model.sinks import FileSink, SqlSink
from dq_platform.model.sources import BY_TYPE, FILES_BY_DEFAULT, FileSource, SqlSource
from dq_platform.model.watched_sources import DeltaSource, IcebergSource, ParquetSource, TableSource, WatchedSource

_AS_NUMBER = BeforeValidator(lambda text: int(text) if str(text).isdecimal() else text)


AnySource = FileSource | SqlSource | TableSource | DeltaSource | IcebergSource | ParquetSource
AnyProcessor = SelectColumns | RenameColumns | FilterRows | DeriveColumn
AnySink = FileSink | SqlSink
FIRST_SCHEMA = "v1"
SchemaVersion = Annotated[
    str,
    BeforeValidator(lambda text: f"v{text}" if str(text).isdecimal() else text),
    shaped("v[1-9][0-9]{0,5}", "v1, v2 and so on"),
    WithJsonSchema({"type": ["string", "integer"]}),
]
_ASSET = "asset:"
Upstream = Annotated[
    str,
    shaped(rf"[a-z][a-z0-9_]{{0,62}}|{_ASSET}[^/\s]+(/[^/\s]+)*", f"a dataset's name, or {_ASSET} and an asset's key"),
]

_ON_ONE_COLUMN = [
    rule
    for rule in get_args(get_args(AnyAssertion)[0])
    if "column" in rule.model_fields and "columns" not in rule.model_fields and rule is not References
]
FOR_EACH_COLUMN = {name for rule in _ON_ONE_COLUMN for name in get_args(rule.model_fields["type"].annotation)}
"""The types of rule for which `columns: [a, b]` stands for one rule on each column."""


def schema_of_record(record: str) -> str:
    """The `schema_v` in the name of a record, such as orders@v2."""
    return record.partition("@")[2] or FIRST_SCHEMA


class Breaker(Strict):
    """Holds every version after a run of like failures, until a person resumes."""

    errors: int = Field(ge=0)
    """Opens when more rows than this fail with one code."""
    within: Duration


class Gate(Strict):
    """What a version needs, besides passing its assertions, to be served."""

    ceiling: float = Field(default=0.02, ge=0, le=1)
    """The largest share of a file's rows that may be set aside."""
    approval: bool = False
    allow_empty: bool = False
    breaker: Breaker | None = None
    max_updated: Tolerance | None = None
    """In merge mode, the most rows of the table that one version may update: a number, or a share such as 20%."""
    max_deleted: Tolerance | None = None
    """The same for the rows that it deletes. By default, only a cursor's comparison has a limit, of 50%."""


class Budget(Strict):
    """A limit on what assertions may scan."""

    scan: Size | None = None
    """The bytes that assertions may scan."""
    cost: Decimal | None = Field(None, ge=0)
    """What they may cost, at the price in dq.yaml."""
    per: Duration | None = None
    """The period that shares the budget. Without it, each version has all of it."""

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if (self.scan is None) == (self.cost is None):
            raise ValueError("give either scan or cost")
        return self


class Dataset(Strict):
    """A dataset: where it comes from, its columns, its rules and where it goes."""

    version: Annotated[Literal[1], _AS_NUMBER]
    name: Name
    description: str | None = None
    owner: str | None = None
    tier: Annotated[Literal[1, 2, 3], _AS_NUMBER] = 1
    mode: Literal["append", "merge", "replace"] = "append"
    merge: Merge = Merge()
    schema_v: SchemaVersion = FIRST_SCHEMA
    """A new one starts a new silver table, which a change that the old one cannot follow needs."""
    source: Annotated[Annotated[AnySource, BY_TYPE], FILES_BY_DEFAULT] = FileSource()
    columns: dict[Constant, Column] = Field(default_factory=dict, max_length=limits.DECLARED_COLUMNS)
    processors: list[Annotated[AnyProcessor, BY_TYPE]] = Field(default_factory=list)
    """Applied to the columns in order. All that follows names their result."""
    key: list[str] = Field(default_factory=list)
    partition_by: str | None = None
    """A date or timestamp column. Silver is partitioned by its year and month, and a database table by its day."""
    upstream: list[Upstream] = Field(default_factory=list)
    """Datasets that this one is derived from, and Dagster assets of your own, as in asset:raw/orders."""
    gate: Gate = Gate()
    budget: Budget | None = None
    cadence: Duration | None = None
    """The longest usual time between versions. Twice that raises an alert. By default it is learnt."""
    quarantine_retention: Duration | None = None
    """How long rows that were set aside are kept. By default, for good."""
    bronze_retention: Duration | None = None
    """How long the copies of delivered files are kept. By default, for good."""
    assertions: list[AnyAssertion] = Field(default_factory=list)
    sinks: list[Annotated[AnySink, BY_TYPE]] = Field(default_factory=list)

    @classmethod
    def model_json_schema(cls, *arguments: Any, **options: Any) -> dict[str, Any]:
        """The schema of the YAML, with the keys that loading writes out before the model sees them."""
        schema, texts = super().model_json_schema(*arguments, **options), {"type": "array", "items": {"type": "string"}}
        schema["properties"]["use"] = texts | {"description": "Files of shared columns and assertions."}
        # A dataset that changes a shared column need not repeat its type.
        typed = {"additionalProperties": {"required": schema["$defs"]["Column"].pop("required")}}
        schema |= {"if": {"required": ["use"]}, "else": {"properties": {"columns": typed}}}
        for rule in (schema["$defs"][each.__name__] for each in _ON_ONE_COLUMN):
            rule["properties"]["columns"] = texts | {"description": "In place of `column`: one rule for each."}
            if "column" in rule["required"]:
                rule["required"].remove("column")
                rule["oneOf"] = [{"required": ["column"]}, {"required": ["columns"]}]
        return schema

    def changed(self, **settings: Any) -> Self:
        """A copy with other settings. Unlike `model_copy`, it drops what was worked out from the old ones."""
        every = {name: getattr(self, name) for name in type(self).model_fields} | settings
        return self.model_construct({*self.model_fields_set, *settings}, **every)

    def refusal(self, why: str) -> UsageError:
        """The error for a change to the declaration that its table cannot follow."""
        way_out = f"set `schema_v: v{int(self.schema_v[1:]) + 1}` to start a new table beside the old one"
        way_out = "give the watched table another `name`" if self.is_watched else way_out
        return UsageError(f"{why}. Change it back, or {way_out}.")

    @cached_property
    def flow(self) -> Flow:
        """The columns on their way through the processors."""

        def through_processors(required: set[int]) -> Flow:
            flow = Flow.start(self.columns, required)
            for step in self.processors:
                flow = step.applied(flow)
            return flow

        key = {name.lower() for name in (*self.key, *self.merge.order_by)}
        return through_processors({slot.index for slot in through_processors(set()).slots if slot.name.lower() in key})

    @property
    def slots(self) -> Slots:
        """The columns that are judged and served."""
        return self.flow.slots

    @cached_property
    def merging(self) -> Merging | None:
        """How its changes are merged, if it is in merge mode."""
        return Merging.of(self.merge, self.key, self.slots) if self.table_mode.updates_rows else None

    @property
    def shape(self) -> dict[str, str]:
        """Each served column's type, and whether it is required, in words."""
        return {slot.name: f"{slot.spec.type}{', required' * slot.required}" for slot in self.slots}

    @cached_property
    def reading(self) -> str:
        """A digest of the settings by which cells become values."""
        moot = {"columns": {"__all__": {"pii", "description", "required"}}}
        return fingerprint(self.model_dump(mode="json", include={"columns"}, exclude=moot, exclude_defaults=True))

    @property
    def as_read(self) -> "Dataset":
        """The dataset before its processors: what a file must hold, and what is kept of a row that is set aside."""
        return self._before_processors if self.processors or self.table_mode.updates_rows else self

    @cached_property
    def _before_processors(self) -> "Dataset":
        only_deletes = self.table_mode.updates_rows  # a file may have only deletes, which need no other columns
        columns = {
            name: spec.model_copy(update={"required": at in self.flow.required or (spec.required and not only_deletes)})
            if at in self.flow.required or only_deletes
            else spec
            for at, (name, spec) in enumerate(self.columns.items())
        }
        plain = {"mode": "append", "merge": Merge()} if only_deletes else {}
        return self.changed(columns=columns, processors=[], key=[], partition_by=None, assertions=[], **plain)

    @property
    def fields(self) -> list[Expr]:
        """What a row carries through an engine."""
        derived = (slot for step in self.flow.steps if isinstance(step, Derivation) for slot in step.outputs)
        cells = (part for slot in (*self.as_read.slots, *derived) for part in (slot.value, slot.text, slot.unreadable))
        return [*cells, MALFORMED_TEXT, ROW_CAUSE, ROW]

    @property
    def filters(self) -> bool:
        """Whether a processor drops rows."""
        return any(isinstance(step, Filter) for step in self.flow.steps)

    @property
    def record(self) -> str:
        """The name of its record. Each `schema_v` has its own, so a file that one table serves is new to the next."""
        return self.name if self.schema_v == FIRST_SCHEMA else f"{self.name}@{self.schema_v}"

    @property
    def files(self) -> FileSource:
        """How this dataset's files are read."""
        return self.source if isinstance(self.source, FileSource) else FileSource()

    @property
    def takes_files(self) -> bool:
        return self.source.type == "file"

    def is_private(self, heading: str) -> bool:
        """Whether a column of this name in a delivery is declared as pii."""
        private = ((name, *column.aliases, *column.path) for name, column in self.columns.items() if column.pii)
        return any(loose_name(str(name)) == loose_name(heading) for names in private for name in names)

    @property
    def has_pii(self) -> bool:
        return any(column.pii for column in self.columns.values())

    @property
    def table_mode(self) -> Mode:
        """How its versions become one table."""
        return MODES[External.name if self.is_watched else self.mode]

    @property
    def is_watched(self) -> bool:
        return isinstance(self.source, WatchedSource)

    @property
    def schedule(self) -> str | None:
        """When its source is asked for its rows, or its database table is looked at."""
        return getattr(self.source, "schedule", None)

    @property
    def ceiling(self) -> float:
        """The largest share of rows that may fail. In a watched table they would stay, so its default is 0."""
        return 0 if self.is_watched and "ceiling" not in self.gate.model_fields_set else self.gate.ceiling

    @cached_property
    def consulted(self) -> set[str]:
        """The other datasets whose silver its rules read."""
        names = {rule.parent for rule in self.assertions if isinstance(rule, References)} - {self.name}
        for rule in self.assertions:
            if isinstance(rule, Reconciles):
                with suppress(ValueError):  # lint reports it with the assertion
                    names |= rule.against.datasets - {self.name}
        return names

    @property
    def refers_to_itself(self) -> bool:
        """Whether a `references` rule looks among its own rows."""
        return any(isinstance(rule, References) and rule.parent == self.name for rule in self.assertions)

    @property
    def inputs(self) -> set[str]:
        """The datasets that this one reads, or is derived from."""
        return self.consulted | set(self.upstream_datasets)

    @property
    def upstream_datasets(self) -> list[str]:
        """The datasets that this one is derived from."""
        return [name for name in self.upstream if not name.startswith(_ASSET)]

    @property
    def upstream_assets(self) -> list[list[str]]:
        """The keys of the user's own assets that it is derived from."""
        return [name.removeprefix(_ASSET).split("/") for name in self.upstream if name.startswith(_ASSET)]

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes whenever the same file could be judged differently."""
        moot = {
            "description",
            "owner",
            "gate",
            "upstream",
            "cadence",
            "quarantine_retention",
            "bronze_retention",
            "sinks",
        }
        return fingerprint(self.model_dump(mode="json", exclude=moot))

    @cached_property
    def whole_fingerprint(self) -> str:
        """A digest of every setting."""
        return fingerprint(self.model_dump(mode="json", exclude_defaults=True))

    @property
    def checks(self) -> list[str]:
        """The names of all that gives a verdict. A watched table that declares nothing keeps `columns`."""
        own = [rule.name for rule in self.assertions]
        return [
            *([COLUMNS_CHECK] if self.columns or not own else []),
            *own,
            *([] if self.is_watched else [CONTRACT_CHECK]),
        ]

    def action_of(self, assertion: Assertion) -> Consequence:
        """What a failure of this assertion causes, with the defaults filled in."""
        if assertion.judges_rows:
            return assertion.action or "quarantine"
        action = assertion.action or ("advise" if self.tier == 3 or isinstance(assertion, Drift) else "block")
        # Holding a late file would only make the dataset staler.
        return "degrade" if action == "block" and isinstance(assertion, Freshness) else action
