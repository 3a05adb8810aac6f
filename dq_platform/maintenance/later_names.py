"""Tells a restore which names a dataset's rows may have been given in its sinks since the backup.

The backup cannot know, so each rename is also noted in the project's folder, beside the erasures.
"""

import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from dq_platform.erasure.key import append_line
from dq_platform.maintenance import inventory
from dq_platform.model import acts, clock
from dq_platform.project import Project
from dq_platform.record.acts import acts_anywhere
from dq_platform.record.database import Database
from dq_platform.record.dataset_record import Record
from dq_platform.record.strays import Strays

LEDGER = ".secrets/renames.jsonl"


def remember(project: Path, old: Record, new: str) -> None:
    """Notes a rename that is about to be made, if the project's folder can be written."""
    entry = {"old": old.dataset, "began": old.versions.began(), "new": new, "at": clock.now().isoformat()}
    with suppress(OSError):
        append_line(project / LEDGER, json.dumps(entry))


def _remembered(project: Path) -> list[dict[str, str]]:
    lines = (project / LEDGER).read_text().splitlines() if (project / LEDGER).is_file() else []
    return list(map(json.loads, filter(None, lines)))


def is_a_successor(project: Path, backed_up: Record, began: str | None) -> bool:
    """Whether the dataset that began then is another, which has had this one's name since it was renamed."""
    own = backed_up.versions.began()
    has_left = any((it["old"], it.get("began")) == (backed_up.dataset, own) for it in _remembered(project))
    return bool(own and began and began != own and has_left)


def _renames_after(project: Path, backup: Database) -> list[tuple[str, str]]:
    known, entries = acts_anywhere(backup, acts.RENAME), _remembered(project)
    return [(it["old"], it["new"]) for it in entries if not known or datetime.fromisoformat(it["at"]) > known[-1].at]


def note_strays(project: Project, backup: Database) -> None:
    """Puts those names on a backup's record. A declared dataset that the backup lacks may be one under a new name."""
    renames, records = _renames_after(project.declared.root, backup), list(inventory.records(backup))
    lacking = [
        it for it in project.datasets.values() if it.sinks and not Record(backup, it.record).decisions.last_change()
    ]
    for dataset in lacking:
        Strays(backup, dataset.name).add([dataset.name])
    for record in records:
        sinks = {each.sink for each in record.shipments.all()}
        names = {record.dataset, *(it.name for it in lacking if sinks & {sink.identity for sink in it.sinks})}
        for old, new in renames:
            names |= {new} if old in names else set()
        Strays(backup, record.dataset).add(names - {record.dataset})
