"""The part of dq.yaml about insights: the dbt project, what it is fed, and what is published."""

from typing import Annotated

from pydantic import Field

from dq_platform.model.fields import Constant, Name, Place, Strict, Variable, shaped

KEY_FILE = ".secrets/token.key"
ROW_COUNT = "row_count"
QueueUrl = Annotated[str, shaped(r"https?://[^/]+/.+", "an SQS queue's URL")]


class Totals(Strict):
    """A dataset's row counts and sums by group, which are made for dbt to read."""

    dataset: Name
    group_by: list[str] = Field(min_length=1)
    sum: list[str] = Field(default_factory=list)


class Publication(Strict):
    """How the rows of one insight table are published as messages."""

    key: list[str] = Field(min_length=1)
    """The columns that identify an insight."""
    columns: list[str] | None = None
    """Default: all."""
    tokenize: list[str] = Field(default_factory=list)
    """Columns that are replaced by a keyed token. One that is named like a pii column of an input always is."""
    processor_type: Constant | None = Field(None, max_length=200)
    """Each message's metadata.processorType. Default: the table's name."""


class Insights(Strict):
    """The dbt project that builds insights, what it is fed, and which of its tables are published."""

    dbt_project: str = "dbt_project"
    vars: dict[str, Constant] = Field(default_factory=dict)
    """Passed to dbt."""
    totals: dict[Name, Totals] = Field(default_factory=dict)
    """Made before dbt runs, on the engine that the dataset's size picks. dbt reads them as source('totals', NAME)."""
    publish: dict[Name, Publication] = Field(default_factory=dict)
    """By insight table."""


class Outbox(Strict):
    """Where published insights are sent, and how often a refused one is tried."""

    folder: Place | None = None
    """Default: outbox, unless a queue or a topic is named."""
    queue: QueueUrl | None = None
    topic: Annotated[str, shaped(r"arn:[\w-]+:sns:.+", "an SNS topic's ARN")] | None = None
    dead_letter_queue: QueueUrl | None = None
    token_key_env: Variable = "DQ_TOKEN_KEY"
    """The variable that holds the key for tokens. If it is not set, the key is read from .secrets/token.key."""
    attempts: int = Field(default=5, ge=1, le=10)
    """How often a refused message is sent before it is dead-lettered."""

    @property
    def destinations(self) -> list[str]:
        return [place for place in (self.folder, self.queue, self.topic) if place] or ["outbox"]
