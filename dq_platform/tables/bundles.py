"""A bundle is one Parquet file that stands, for Delta readers, in the place of many small ones.

The small files stay, and a list beside the bundle names them, so that everything else can go on working by version.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import asdict

import polars as pl

from dq_platform.lake.layout import Lake
from dq_platform.lake.location import Location
from dq_platform.model.records import STAGED, DataFile

FOLDER = "_compacted"


def is_bundle(path: str) -> bool:
    return path.split("/")[-2] == FOLDER


def made_at(bundle: Location) -> int:
    """The Delta version that it was made for."""
    return int(bundle.name.partition("-")[0])


def listing_of(bundle: Location) -> Location:
    return Location(bundle.uri.removesuffix(".parquet") + ".json")


def contents(lake: Lake, file: DataFile) -> list[DataFile]:
    if not is_bundle(file.path):
        return [file]
    listing = listing_of(lake.root / file.path)
    return [DataFile(**each) for each in json.loads(listing.read(0, listing.size() or 0))]


def write(lake: Lake, table: Location, delta_version: int, files: Sequence[DataFile]) -> DataFile:
    """`files` are of one partition, and may be bundles."""
    bundle = table / f"{FOLDER}/{delta_version}-{uuid.uuid4().hex}.parquet"
    # Files from before a column was added lack it.
    rows = pl.concat([(lake.root / file.path).scan_parquet() for file in files], how="diagonal").collect()
    size, listing = bundle.write_parquet(rows), listing_of(bundle)
    listing.write(json.dumps([asdict(each) for file in files for each in contents(lake, file)]).encode())
    for written in (bundle, listing):
        written.sync()
    return DataFile(STAGED, bundle.relative_to(lake.root), size, len(rows), files[0].partition)
