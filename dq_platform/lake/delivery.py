"""A delivery: the files, the extract or the commit that one version is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dq_platform.lake.location import Location


@dataclass(frozen=True)
class DeliveredFile:
    """One file of a delivery."""

    name: str
    """Its path inside the delivery's folder, or its own name if it came alone."""
    location: Location
    values: Mapping[str, str | None] = field(default_factory=dict)
    """What its `name=value` folders say, as text."""
