"""Empties the outbox into each destination, at least once.

Commit point: the destination's own. That is recorded afterwards, so after a crash a message goes again.
"""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial

from dq_platform.connectors import ownership, queues
from dq_platform.connectors.queues import Message, Queue, Unreachable
from dq_platform.insights.publishing import KNOWN, message_file, publishers
from dq_platform.insights.scrubbing import with_masked_source, with_only
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.errors import UsageError
from dq_platform.model.variables import filled_if_set
from dq_platform.project import Project
from dq_platform.record.dispatch_record import PATIENCE
from dq_platform.record.insight_record import DEAD, FAILED, REDRIVEN, SENT, Published
from dq_platform.status.index import state_of_rows

_LOCK = "(outbox)"


def _is_withheld(project: Project, table: str) -> bool:
    """Messages that are wrong, or may show what is now private, go only once those that replace them are written."""
    last = project.insights.last_published(table)
    build = next(each for each in project.insights.builds() if last and each.id == last.build)
    is_current = any(not each.is_outdated for each in publishers(project) if each.name == table)
    return not is_current or state_of_rows(project, table, build).state != "good"


def _sendable(project: Project, destination: str) -> Iterator[tuple[Published, dict[int, list[str]]]]:
    is_withheld = cache(partial(_is_withheld, project))
    return (each for each in project.insights.unsent(destination) if not is_withheld(each[0].name))


def backlog(project: Project) -> Counter[str]:
    """How many messages are `waiting`, `withheld` and `dead`."""
    found, is_withheld = Counter[str](), cache(partial(_is_withheld, project))
    for destination in project.settings.outbox.destinations:
        for publication, chunks in project.insights.unsent(destination):
            alive = "withheld" if is_withheld(publication.name) else "waiting"
            found.update(DEAD if past[-1:] == [DEAD] else alive for past in chunks.values())
    return found


def _bodies(project: Project, publication: Published, chunks: Iterable[int]) -> Iterator[str]:
    """One from before a change of what may be sent keeps only the insights that would still be sent just so."""

    def is_private(name: str) -> bool:
        built = project.insights.served()[publication.name].tables[publication.name]
        return any(project.dataset(each).is_private(name) for each in built.datasets)

    stored = (message_file(project, publication, chunk).read(0, queues.MOST_BYTES).decode() for chunk in chunks)
    bodies = (with_masked_source(body, is_private) for body in stored)
    last = project.insights.last_published(publication.name)
    if not last or last.basis == publication.basis:
        return bodies
    digests = set((project.lake.outbox(last.name, last.token) / KNOWN).scan_parquet().collect()["digest"])
    return (with_only(body, digests) for body in bodies)


def _claim(project: Project, destination: str) -> None:
    place = filled_if_set(destination)
    place = place if queues.is_queue(place) else project.declared.resolve(destination)
    ownership.claim(project.declared, f"The outbox {destination}", place.rstrip("/"))


def send(project: Project) -> list[str]:
    """Sends the messages that wait. Returns why any destination could not be reached."""
    faults = []
    with project.database.lock(_LOCK):
        for destination in project.settings.outbox.destinations:
            try:
                _claim(project, destination)
                (_to_queue if queues.is_queue(destination) else _to_folder)(project, destination)
            except (Unreachable, OSError, UsageError) as error:
                faults.append(str(error))
                project.log("not_sent", level=logging.WARNING, error=str(error))
                why = str(error).removeprefix(destination).strip()
                _note_failure(project, destination, why if isinstance(error, Unreachable) else type(error).__name__)
    return faults


def _note_failure(project: Project, destination: str, why: str) -> None:
    """Keeps the reason with each message that waits, once."""
    known = {(each.publication, each.chunk): each for each in project.insights.failures(destination)}
    for publication, chunks in _sendable(project, destination):
        last = {chunk: known.get((publication.id, chunk)) for chunk in chunks}
        news = [chunk for chunk, each in last.items() if not each or (each.outcome == FAILED and each.detail != why)]
        project.insights.deliver(publication, news, destination, FAILED, why)


def is_due(project: Project) -> bool:
    """Whether a message waits that is worth a run. One that has failed for a day waits for `dq redrive` or a build."""
    for destination in project.settings.outbox.destinations:
        parked = {
            (each.publication, each.chunk)
            for each in project.insights.failures(destination)
            if each.outcome == DEAD or clock.now() - each.at > PATIENCE
        }
        if any((each.id, chunk) not in parked for each, chunks in _sendable(project, destination) for chunk in chunks):
            return True
    return False


def _to_folder(project: Project, destination: str) -> None:
    for publication, chunks in _sendable(project, destination):
        file = Location(project.declared.resolve(destination)) / f"{publication.name}-{publication.sequence:08}.jsonl"
        with file.replaced() as lines:
            lines.writelines(f"{body}\n".encode() for body in _bodies(project, publication, chunks))
        project.insights.deliver(publication, chunks, destination, SENT)


def _to_queue(project: Project, destination: str) -> None:
    settings, record, queue = project.settings.outbox, project.insights, Queue(destination)
    dead_letters = settings.dead_letter_queue and Queue(settings.dead_letter_queue)
    places: dict[str, tuple[Published, int]] = {}

    def waiting() -> Iterator[Message]:
        for publication, chunks in _sendable(project, destination):
            alive = {chunk: past for chunk, past in chunks.items() if past[-1:] != [DEAD]}
            for (chunk, past), body in zip(alive.items(), _bodies(project, publication, alive), strict=True):
                places[id := publication.message_id(chunk)] = publication, chunk
                yield Message(id, body, publication.name, past.count(REDRIVEN))

    for batch in queues.batches(waiting()):
        refused = queue.send(batch, settings.attempts)
        dead = [each for each in batch if each.id in refused and refused[each.id].is_about_the_message]
        if dead and dead_letters:
            # The copy is for whoever watches that queue. A redrive goes by the record.
            with suppress(Unreachable):
                dead_letters.send(dead, settings.attempts)
        for message in batch:
            publication, chunk = places.pop(message.id)
            if not (why := refused.get(message.id)):
                record.deliver(publication, [chunk], destination, SENT)
            elif why.is_about_the_message:
                record.deliver(publication, [chunk], destination, DEAD, why.code)
                project.log("dead_lettered", level=logging.ERROR, message=message.id, code=why.code)
        if codes := sorted({why.code for why in refused.values() if not why.is_about_the_message}):
            raise Unreachable(f"{destination} answered {', '.join(codes)}.")


def revive(project: Project) -> int:
    """Makes dead messages wait again, also those that SQS moved to the dead-letter queue because a consumer failed."""
    settings, record = project.settings.outbox, project.insights
    revived: set[str] = set()
    with project.database.lock(_LOCK):
        for destination in settings.destinations:
            for publication, chunks in record.unsent(destination):
                dead = [chunk for chunk, past in chunks.items() if past[-1:] == [DEAD]]
                record.deliver(publication, dead, destination, REDRIVEN)
                revived |= set(map(publication.message_id, dead))
        if settings.dead_letter_queue and (target := settings.queue or settings.topic):
            letters = Queue(settings.dead_letter_queue)
            ours = {each.message_id(n): (each, n) for each in record.publications() for n in range(1, each.chunks + 1)}
            for receipt, body in letters.received():
                if (id := _message_id(body)) in ours:
                    if id not in revived:
                        record.deliver(ours[id][0], [ours[id][1]], target, REDRIVEN)
                        revived.add(id)
                    letters.delete(receipt)
    return len(revived)


def _message_id(body: str) -> str:
    """Directly or through SNS. A stranger's message has none, and stays where it is."""
    try:
        message = json.loads(body)
        return str((json.loads(message["Message"]) if "Message" in message else message)["messageId"])
    except (ValueError, KeyError, TypeError):
        return ""
