"""One column through the versions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dq_platform.checks.drift.metrics import Share
from dq_platform.checks.drift.profile import ColumnProfile
from dq_platform.checks.drift.sketches import Floats

ABSENT = ColumnProfile("absent", 0)


@dataclass(frozen=True)
class ColumnHistory:
    """One column's profile in each version."""

    name: str
    versions: list[ColumnProfile]
    """Oldest first, ending with the one being judged."""

    @property
    def now(self) -> ColumnProfile:
        """The column in the version that is being judged."""
        return self.versions[-1]

    def where(self, comparable: Callable[[ColumnProfile], bool]) -> "ColumnHistory":
        """The same history, with the versions that are not `comparable` counted as lacking the column."""
        return ColumnHistory(self.name, [each if comparable(each) else ABSENT for each in self.versions])

    def share(self, what: str, least: float, counts: Iterable[float], **more: Any) -> Share:
        """The metric for a share of the sampled values, from its count in each version."""
        subject, totals = f"the share of {what} in {self.name}", floats(each.sampled for each in self.versions)
        return Share(column=self.name, subject=subject, least=least, counts=floats(counts), totals=totals, **more)


def floats(values: Iterable[float]) -> Floats:
    """The values as a NumPy array of floats."""
    return np.fromiter(values, np.float64)
