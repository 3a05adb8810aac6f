"""Merge mode: each row of a version is a change to the row of its key, and the latest change wins."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field

from dq_platform.expressions import tree, types
from dq_platform.expressions.tree import Expr
from dq_platform.model.columns import HIDDEN_PREFIX, Slot, Slots, listed
from dq_platform.model.fields import Strict

# The order of changes where no column gives it: that of their versions, and then that of their rows.
# A replayed row keeps the place that it first had.
ARRIVAL, PLACE = tree.column("arrival_order", types.INTEGER), tree.column("place_order", types.INTEGER)
STORED_ORDER = {f"{HIDDEN_PREFIX}arrival": ARRIVAL, f"{HIDDEN_PREFIX}place": PLACE}

# What a valid change does to the table. An idle one is a delete that finds no row, or that a later change outdates.
INSERTED, UPDATED, DELETED, OUTDATED, IDLE = EFFECTS = "inserted", "updated", "deleted", "outdated", "idle"
ADD_ROWS, REMOVE_ROWS, DELETES = (INSERTED, UPDATED), (UPDATED, DELETED), (DELETED, IDLE)


def effect_of(path: str) -> str:
    """The effect of the rows in a staged file, which its name has. In other modes all rows are inserted."""
    return next((each for each in EFFECTS if path.endswith(f".{each}.parquet")), INSERTED)


class Merge(Strict):
    """How the changes to a row are ordered, and which of them delete it."""

    order_by: Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])] = Field(
        default_factory=list
    )
    """The column, or columns, whose value grows with each change to a row. By default, the order of arrival."""
    delete_when: str | None = None
    """An SQL condition that is true for a change which deletes its row."""


@dataclass(frozen=True)
class Merging:
    """A dataset's merge settings, in terms of its slots."""

    key: tuple[Slot, ...]
    ordered_by: tuple[Slot, ...]
    deletes: Expr
    deciding: tuple[Slot, ...]
    """The slots that a delete needs: its key, its order, and those that say it is one."""

    @classmethod
    def of(cls, settings: Merge, key: list[str], slots: Slots) -> "Merging":
        """Raises ValueError if the settings do not fit the columns."""
        named = [tuple(slots[name] for name in names) for names in (key, settings.order_by)]
        deletes = slots.condition(settings.delete_when) if settings.delete_when else tree.FALSE
        return cls(named[0], named[1], deletes, (*named[0], *named[1], *slots.used_by(deletes)))

    @property
    def key_fields(self) -> list[Expr]:
        """The fields that say which row a change is to."""
        return [slot.value for slot in self.key]

    @property
    def order(self) -> list[Expr]:
        """The fields that say which of two changes to a row is the later."""
        return [slot.value for slot in self.ordered_by] or [ARRIVAL, PLACE]

    @property
    def identity(self) -> list[Expr]:
        """The fields that no two different changes may share."""
        return [*self.key_fields, *self.order]
