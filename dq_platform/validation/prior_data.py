"""What a delivery is compared with."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from dq_platform.checks.drift.baseline import Observation
from dq_platform.checks.freshness import NewestData
from dq_platform.engines.base import BatchFrame, Engine, Relation
from dq_platform.expressions import tree
from dq_platform.gate.routing import PriorRows
from dq_platform.lake.location import Location
from dq_platform.model.assertions.deliveries import Drift, Freshness
from dq_platform.model.assertions.outside import Pandera, Reconciles
from dq_platform.model.columns import ROW, Slot, Slots
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Undecided, Unreadable
from dq_platform.model.model_code import ModelCode
from dq_platform.model.records import Heading, Numbering
from dq_platform.readers.renames import EarlierHeadings
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.erased import Erased

NOT_YET = 2**62


class StaleExport(Unreadable):
    """An export's rows have been retracted or dealt with since it was made."""


class PriorData:
    """All that validation asks about the world outside a delivery. This class is the world with nothing in it."""

    @property
    def rows(self) -> PriorRows | None:
        """The rows that the delivery's will join, or None if it stands for the whole table."""
        return None

    @property
    def conventions(self) -> Mapping[str, set[str]]:
        """The decimal marks and date orders of earlier versions, by column."""
        return {}

    @property
    def erased(self) -> Erased:
        """The subjects whose rows are kept out."""
        return Erased()

    def withheld(self, version: str) -> Collection[int]:
        """The numbers of a version's rows that were found to be an erased subject's changes to rows that stay."""
        return ()

    def served(self, dataset: str) -> tuple[Relation, Slots]:
        """Another dataset's rows and columns. Raises Undecided if it has none that can be relied on."""
        raise Undecided(f"{dataset} has no promoted version to look in")

    def row_count(self, dataset: str) -> int:
        """About how many rows a dataset serves."""
        return 0

    def declaration(self, dataset: str) -> Dataset:
        """Another dataset's declaration."""
        raise Undecided(f"there is no dataset {dataset}")

    def may_name_pii(self, query: str) -> bool:
        """Whether a query could read a pii column."""
        return False

    def allowance(self, version: str) -> tuple[int | None, bool]:
        """The bytes that the budget has left, if there is one, and whether this version was judged before."""
        return None, False

    def has_same_rows(self, digest: str, digest_of: Callable[[Delivery], str]) -> bool:
        """Whether rows with this digest are served already. `digest_of` reads an old delivery under today's columns."""
        return False

    def check_overlap(self, delivery: Delivery, empty: Collection[str]) -> None:
        """Raises Unreadable if a file of the delivery, other than the `empty` ones, is served in another version."""

    def replaced_rows(self, version: str, now: Numbering) -> pl.Series:
        """The numbers of a version's rows that were corrected. Raises Unreadable if those are other rows' now."""
        return pl.Series(dtype=pl.Int64)

    def first_arrival(self, version: str) -> int:
        """A number that puts a version among the others by when it first came. One that has not come is the last."""
        return NOT_YET

    def first_places(self, export: Delivery) -> pl.DataFrame:
        """The ARRIVAL and PLACE that each ROW of an export had when it was set aside."""
        return pl.DataFrame(schema={ROW.value: pl.Int64})

    def check_export(self, delivery: Delivery, headings: Sequence[Heading]) -> None:
        """Raises Unreadable if serving this export of set-aside rows would double, revive or truncate any."""

    def headings(self) -> Iterable[Sequence[Heading]]:
        """The columns that each earlier delivery had, newest first."""
        return ()

    @property
    def earlier_headings(self) -> EarlierHeadings | None:
        """What a renamed column is told by, or None for a version that is served already, as it was read then."""
        return self.headings

    def observations(self, rule: Drift) -> Iterable[Observation]:
        """The profiles of earlier deliveries, newest first, each with its standing for this rule."""
        return ()

    def profile_salt(self) -> bytes | None:
        """The salt of the digests in stored profiles, if there is one yet."""
        return None

    def newest(self, rule: Freshness) -> NewestData:
        """The time of the newest data that is served."""
        return NewestData()

    def control_file(self, rule: Reconciles, source: str) -> Location | None:
        """The control file for a delivery of this name, if it has come."""
        return None

    def answer(self, rule: Reconciles, parameters: Mapping[str, str]) -> Iterator[Sequence[Any]]:
        """The rows that a rule's query gives."""
        raise Undecided("there is no database to ask")

    def model_code(self, rule: Pandera) -> ModelCode:
        """The code of a rule's pandera model."""
        raise Undecided("the model's code is not at hand")


def served_rows(engine: Engine, silver: Relation, used: Iterable[Slot]) -> BatchFrame:
    """Served rows with these columns, numbered 0 so that they come before a delivery's."""
    return engine.table(silver.reading(used, numbered=True)).derive({ROW: tree.literal(0)})
