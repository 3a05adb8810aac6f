"""After an erasure, and once the insights have been restated: removes what older builds and messages still hold."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from urllib.parse import unquote

import polars as pl

from dq_platform.connectors import queues
from dq_platform.insights.publishing import KNOWN, message_file, publishers
from dq_platform.lake.location import Location
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.insight_record import INSIGHTS, Build
from dq_platform.record.notes import Note, Notes
from dq_platform.tables.delta_log import open_table
from dq_platform.tables.forgetting import forget_deleted_files

_START = re.compile(r'"insights":\[')


def _due(project: Project) -> list[Note]:
    found = Notes(project.database, INSIGHTS).of(notes.PURGE_DUE, notes.PURGED)
    return found[max((at + 1 for at, note in enumerate(found) if note.kind == notes.PURGED), default=0) :]


def _is_restated(build: Build, due: Note) -> bool:
    pin = build.inputs.get(due.detail["record"].partition("@")[0])
    if pin and pin.record == due.detail["record"]:
        return bool(pin.delta_version >= due.detail["delta_version"])
    return True


def purge(project: Project) -> bool:
    """Purges, if that is due and can be done. Returns whether no insight is left that may have an erased row."""
    with project.database.lock(INSIGHTS):
        if not (due := _due(project)) or not (build := project.insights.served()):
            return True
        if not all(_is_restated(build, each) for each in due):
            return False
        datasets = {each.detail["record"].partition("@")[0] for each in due}
        built = (pair for each in project.insights.builds() for pair in each.tables.items())
        tables = {name for name, table in built if datasets.intersection(table.datasets)}
        for name in tables:
            _keep_only_the_newest(project.lake.insight(name), name in build.tables)
        current = {each.name: each for each in publishers(project)}
        if not all(current[name].is_published for name in tables & current.keys()):
            return False
        for name in tables:
            _scrub_messages(project, name, name in current)
        Notes(project.database, INSIGHTS).add(notes.PURGED)
        return True


def _keep_only_the_newest(location: Location, is_served: bool) -> None:
    if not (is_served and (table := open_table(location))):
        location.remove()
        return
    used = {location / unquote(path) for path in pl.DataFrame(table.get_add_actions(flatten=True))["path"]}
    for file in (each for each in location.walk() if each not in used and "/_delta_log/" not in each.uri):
        file.delete()
    forget_deleted_files(location)


def _scrub_messages(project: Project, table: str, is_published: bool) -> None:
    """Only the insights that are still true stay. Whoever gets the others later also gets what replaced them."""
    published = [each for each in project.insights.publications() if each.name == table]
    if not published:
        return
    known = project.lake.outbox(table, published[-1].token) / KNOWN
    digests = set(known.scan_parquet().collect()["digest"]) if is_published else set()
    if not is_published and known.size():  # it has the key of every insight that was last sent
        known.write_parquet(known.scan_parquet().head(0).collect())
    files = [message_file(project, each, chunk) for each in published for chunk in range(1, each.chunks + 1)]
    for folder in (each for each in project.settings.outbox.destinations if not queues.is_queue(each)):
        files += [
            Location(project.declared.resolve(folder)) / f"{table}-{each.sequence:08}.jsonl" for each in published
        ]
    for file in dict.fromkeys(files):
        if size := file.size():
            before = file.read(0, size).decode()
            if (after := "\n".join(_with_only(line, digests) for line in before.split("\n"))) != before:
                with file.replaced() as target:
                    target.write(after.encode())


def _insights(message: str, at: int) -> Iterator[str]:
    """Each as it was written, because numbers would not survive being parsed and printed."""
    while message[at] != "]":
        end = json.JSONDecoder().raw_decode(message, at)[1]
        yield message[at:end]
        at = end + (message[end] == ",")


def _with_only(message: str, digests: Collection[str]) -> str:
    if not (start := _START.search(message)):
        return message
    every = list(_insights(message, start.end()))
    kept = [each for each in every if hashlib.md5(each.encode(), usedforsecurity=False).hexdigest() in digests]
    return message[: start.end()] + ",".join(kept) + message[start.end() + len(",".join(every)) :]
