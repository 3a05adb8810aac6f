"""Which earlier versions a version is compared with."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from dq_platform.checks.drift.profile import Profile

WINDOW = timedelta(days=28)
MIN_VERSIONS = 7
# Enough for an hourly feed to see the same hour of last week.
MAX_VERSIONS = 200


@dataclass(frozen=True)
class Observation:
    """One version's profile, with when it arrived."""

    version: str
    at: datetime
    """When the version arrived."""
    profile: Profile


def baseline_for(at: datetime, promoted: Iterable[Observation]) -> list[Observation]:
    """Picks the recent promoted versions with which one that arrived `at` is compared.

    Both `promoted` and the result are newest first.
    """
    baseline: list[Observation] = []
    for observation in islice(promoted, MAX_VERSIONS):
        if len(baseline) >= MIN_VERSIONS and observation.at < at - WINDOW:
            break
        baseline.append(observation)
    return baseline
