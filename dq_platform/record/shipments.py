"""Shipments: how far each of a dataset's sinks has been served."""

from dataclasses import dataclass

import sqlalchemy as sa

from dq_platform.record.queries import Queries, all_typed
from dq_platform.record.schema import shipments


@dataclass(frozen=True)
class SinkPosition:
    """Says that a sink has all that was served as of one decision. At decision 0 it must be filled afresh."""

    sink: str
    label: str
    decision: int = 0
    version: str = ""
    run_id: str = ""


class Shipments(Queries):
    """Reads and records the positions of sinks."""

    def all(self) -> list[SinkPosition]:
        """Every position that a sink has had, oldest first."""
        return all_typed(SinkPosition, self._all(shipments))

    def sinks(self) -> dict[str, str]:
        """The label of each sink that the dataset has had under any `schema_v`, by its identity."""
        query = sa.select(shipments.c.sink, shipments.c.label).where(self._of_any_schema(shipments))
        return dict(map(tuple, self._rows(query.distinct().order_by(shipments.c.sink, shipments.c.label))))

    def position(self, sink: str) -> int:
        """The decision up to which a sink has this table's rows. It is 0 if another `schema_v` wrote there last."""
        last = sa.select(sa.func.max(shipments.c.id)).where(self._of_any_schema(shipments), shipments.c.sink == sink)
        rows = self._rows(sa.select(shipments).where(shipments.c.id == last.correlate(None).scalar_subquery()))
        return int(rows[0].decision) if rows and rows[0].dataset == self.record else 0

    def add(self, *positions: SinkPosition) -> None:
        """Records where sinks now stand."""
        self._insert({shipments: list(map(vars, positions))})
