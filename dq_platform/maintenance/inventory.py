"""Compares the files that a lake has with those that a record refers to."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from dq_platform.gate.exposure import exposures
from dq_platform.model.dataset import WATCHED, schema_of_record
from dq_platform.model.records import SET_ASIDE_LAYERS, STAGED, Version
from dq_platform.record.data_files import DataFiles
from dq_platform.record.database import Database
from dq_platform.record.insight_record import InsightRecord
from dq_platform.record.ledger import Ledger
from dq_platform.record.overview import Overview

_LOG = re.compile(r"(.+)/_delta_log/([0-9]{20})?[^/]*")


@dataclass
class Lacking:
    served: list[str] = field(default_factory=list)
    """Without one of these, a table cannot be read."""
    bronze: list[str] = field(default_factory=list)
    unserved: list[tuple[str, Version]] = field(default_factory=list)
    """With their records: versions whose held or set-aside rows have gone, as they do when it is judged again."""


def _ledgers(record: Database) -> Iterator[Ledger]:
    every = (Ledger(record, name) for name in Overview(record).first_arrivals())
    return (ledger for ledger in every if ledger.mode() != WATCHED)


def last_commits(record: Database) -> dict[str, int]:
    """By the folder of each Delta table."""
    found = {
        f"silver/{ledger.dataset}/schema_v={schema_of_record(ledger.record)}": commits[-1].delta_version
        for ledger in _ledgers(record)
        if (commits := ledger.commits())
    }
    builds = InsightRecord(record).builds()
    return found | {f"insight/{name}": table.delta_version for build in builds for name, table in build.tables.items()}


def known_to(record: Database, paths: Iterable[str]) -> list[str]:
    """Without later Delta commits. A version whose commit is left out has no decision, and meets the gate again."""
    last, logs = last_commits(record), {path: _LOG.fullmatch(path) for path in paths}
    return [path for path, log in logs.items() if not log or (log[2] and int(log[2]) <= last.get(log[1], -1))]


def lacking(record: Database, paths: Collection[str]) -> Lacking:
    logs = (f"{table}/_delta_log/{version:020}.json" for table, version in last_commits(record).items())
    found = Lacking([path for path in logs if path not in paths])
    for ledger in _ledgers(record):
        shown = exposures(ledger.commits(), ledger.mode() != "replace")
        served = {each.promotion.arrival for each in shown if not each.end}
        files = DataFiles(record, ledger.record)
        kept = {path for layer in SET_ASIDE_LAYERS for path in files.current(layer)}
        for standing in ledger.standings():
            version = ledger.version(standing.id)
            found.bronze += [version.bronze] if version.size and version.bronze and version.bronze not in paths else []
            judgement = ledger.judgement(version)
            gone = [
                f for f in (files.of(judgement, STAGED, *SET_ASIDE_LAYERS) if judgement else ()) if f.path not in paths
            ]
            found.served += [file.path for file in gone if file.layer == STAGED and version.arrival in served]
            is_open = not (standing.promoted or standing.settled)
            if any(file.path in kept or (file.layer == STAGED and is_open) for file in gone):
                found.unserved.append((ledger.record, version))
    return found
