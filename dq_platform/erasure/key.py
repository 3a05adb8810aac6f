"""The key for the digests of erased subjects, and the copy of those digests that outlives a restore.

Neither is in the lake or the state database, so a backup holds nothing by which a subject could be guessed.
"""

import hashlib
import json
import os
import secrets
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from dq_platform.model.errors import UsageError
from dq_platform.record.erasures import Erasures, SubjectDigests
from dq_platform.validation.erased import Erased, ErasedRows, digest

VARIABLE, KEY_FILE, LEDGER = "DQ_ERASURE_KEY", ".secrets/erasure.key", ".secrets/erasures.jsonl"
_SHORTEST_KEY = 32


def key_of(project: Path) -> bytes | None:
    """The key from the variable, or else from the project's key file, if there is one."""
    text = (
        os.environ.get(VARIABLE) or ((project / KEY_FILE).read_text() if (project / KEY_FILE).is_file() else "")
    ).strip()
    if 0 < len(text) < _SHORTEST_KEY:
        raise UsageError(f"The key in {VARIABLE} or {KEY_FILE} needs at least {_SHORTEST_KEY} random characters.")
    return hashlib.sha256(text.encode()).digest() if text else None


def append_line(file: Path, line: str) -> None:
    """Adds a line to a file that only its owner may read, and waits until it would survive a power cut."""
    file.parent.mkdir(mode=0o700, exist_ok=True)
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "w") as stream:
        stream.write(f"{line}\n")
        stream.flush()
        os.fsync(stream.fileno())


def make_key(project: Path) -> None:
    """Writes a new key file."""
    append_line(project / KEY_FILE, secrets.token_hex(_SHORTEST_KEY))


def key_for_all(project: Path, erasures: Erasures) -> bytes | None:
    """The key, if there is one. A project has one for all its datasets, so any other is refused."""
    key = key_of(project)
    if erasures.key_checks() - {check_of(key) if key else None}:
        raise UsageError(f"Rows have been erased under a key that is not at hand. Put it in {VARIABLE} or {KEY_FILE}.")
    return key


def check_of(key: bytes) -> str:
    """Shows whether a key is the one that some digests were made with."""
    return digest(key, "the key itself")


def erased_in(project: Path, erasures: Erasures) -> Erased:
    """A dataset's erased subjects. Without their key nobody could tell their rows, so that is refused."""
    subjects, found = erasures.all()
    if not subjects:
        return Erased()
    if not (key := key_of(project)) or {each.key_check for each in subjects} != {check_of(key)}:
        raise UsageError(
            f"Rows have been erased from {erasures.dataset}, and nothing is read without the key that keeps them out. "
            f"Put it in {VARIABLE} or {KEY_FILE}."
        )
    digests, rows = defaultdict[tuple[str, ...], set[str]](set), defaultdict[str, list[ErasedRows]](list)
    for names, some in (pair for each in subjects for pair in (*each.digests, *each.changes)):
        digests[tuple(names)].update(some)
    for each in found.values():
        for version, numbers in each.bronze.items():
            rows[version].append(ErasedRows(each.numbering(version), numbers, version in each.only_by_number))
    named_by = {it for each in subjects for names, _ in each.digests for it in names}
    return Erased(key, dict(digests), dict(rows), named_by)


def remember(project: Path, dataset: str, subjects: SubjectDigests) -> None:
    """Adds an erasure to the project's ledger."""
    append_line(project / LEDGER, json.dumps({"dataset": dataset, **asdict(subjects)}))


def remember_copy(project: Path, other_name: str, subjects: SubjectDigests) -> None:
    """Adds an erasure under another name of its dataset, which a backup may have it under."""
    remember(project, other_name, subjects.again())


def remembered(project: Path) -> list[tuple[str, SubjectDigests]]:
    """Each erasure in the ledger, with its dataset."""
    lines = (project / LEDGER).read_text().splitlines() if (project / LEDGER).is_file() else []
    return [(entry.pop("dataset"), SubjectDigests(**entry)) for entry in map(json.loads, filter(None, lines))]
