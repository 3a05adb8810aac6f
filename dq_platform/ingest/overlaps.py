"""Deliveries that share some of their files with a served version. Without a key, those rows would be doubled."""

from collections import defaultdict
from collections.abc import Collection

from dq_platform.ingest.bronze import VERSION_LENGTH, sha256_of
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import BronzeFile
from dq_platform.quarantine.duplicates import holders
from dq_platform.tables.base import Table
from dq_platform.validation.delivery import Delivery


def check_overlap(table: Table, delivery: Delivery, empty: Collection[str], before: int | None) -> None:
    """Raises Unreadable if a file with rows has the bytes and the folder values of one that is served."""
    record, by_size = table.record, defaultdict[int | None, list[tuple[str, BronzeFile]]](list)
    for id, files in record.versions.files(only_of_several=len(delivery.files) == 1).items():
        for theirs in files if id != delivery.version else ():
            by_size[theirs.size].append((id, theirs))
    for file in (each for each in delivery.files if by_size and each.name not in empty):
        if not (alike := by_size.get(file.location.size())):
            continue
        sha256 = file.sha256 or sha256_of(file.location)
        # A lone file's hash is its version, and format 1 kept no folder values.
        same = (
            id
            for id, it in alike
            if ((it.sha256, it.values) == (sha256, file.values) if it.sha256 else id == sha256[:VERSION_LENGTH])
        )
        if served := holders(table, set(same), before):
            name, holder = table.dataset.name, min(served)
            raise Unreadable(
                f"{file.name} is already served, in version {holder}, and {name} has no key to keep its rows from "
                f"being served twice. Deliver only the new files, or run `dq retract {name} {holder} --reason REASON` "
                "and ingest this again."
            )
