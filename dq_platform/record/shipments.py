"""Reads what a dataset's sinks have been sent."""

from collections.abc import Sequence
from typing import Any

from dq_platform.record.queries import Queries
from dq_platform.record.schema import decisions, shipments


class Shipments(Queries):
    def every(self) -> Sequence[Any]:
        return self._rows(self._of(shipments).order_by(shipments.c.id))

    def is_unfilled(self, sink: str) -> bool:
        """Whether it is new, must start again, or holds what has since been retracted."""
        last = self._latest(shipments, shipments.c.sink == sink)
        return not (last and last.decision) or any(row.reason for row in self.waiting(sink))

    def waiting(self, sink: str) -> Sequence[Any]:
        """The decisions that changed silver since this sink was last sent one, oldest first."""
        last = self._latest(shipments, shipments.c.sink == sink)
        later = decisions.c.id > (last.decision if last else 0), decisions.c.delta_version.is_not(None)
        return self._rows(self._of(decisions).where(*later).order_by(decisions.c.id))
