"""Reads a delivery as the dataset takes it: through its processors, and without the rows of erased subjects."""

from dq_platform.engines.base import Engine, Scan
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import COMPARISON
from dq_platform.readers.blocks import Background, Reader
from dq_platform.readers.delivery import open_delivery
from dq_platform.validation.compute import Compute
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.erased import Filtered, unfiltered
from dq_platform.validation.prior_data import PriorData


def scanned(
    dataset: Dataset, delivery: Delivery, reader: Reader, prior: PriorData, engine: Engine, compute: Compute
) -> tuple[Scan, list[int]]:
    """Also gives the numbers of the rows in which the delivery still has a subject's values."""
    taken = unfiltered(dataset) if delivery.kind == COMPARISON else dataset  # a row that has left the source must go
    scan = engine.scan(compute.processed(reader, taken), Background(prior.conventions, delivery.arrived_at.year))
    if not (erased := prior.erased).digests:
        return scan, []
    whole = unfiltered(dataset)
    found = erased.in_delivery(engine, whole, compute.processed(reader, whole), scan.summary)
    numbers = {*found, *erased.placeholders(delivery.version, scan.summary.numbering)}
    return Filtered(scan, numbers, engine, compute.scratch / f"erased-{delivery.version}") if numbers else scan, found


def scan_of(dataset: Dataset, delivery: Delivery, prior: PriorData, engine: Engine, compute: Compute) -> Scan:
    """Opens and reads a delivery that is not to be judged. Raises Unreadable if the columns do not fit it."""
    opened = open_delivery(dataset.as_read, delivery.files, compute.scratch / f"read-{delivery.version}")
    return scanned(dataset, delivery, opened.reader(engine.map), prior, engine, compute)[0]
