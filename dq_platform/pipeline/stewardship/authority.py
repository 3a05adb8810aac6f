"""A person's act: checked against the teams, and put in the audit log whether it is allowed or not."""

import getpass
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from dq_platform.model import acts, clock
from dq_platform.model.acts import Act, Actor
from dq_platform.model.errors import Refused, UsageError
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Context, Site
from dq_platform.record.audit_log import AuditLog

LONGEST_REASON = 2000


def actor_in(context: Context) -> Actor:
    return context.actor or Actor(getpass.getuser())


def owner_of(context: Context, rule: str | None) -> str | None:
    return (
        next((each.owner for each in context.declared.assertions if each.name == rule), None) or context.dataset.owner
    )


def may_act(context: Context, rule: str | None = None) -> bool:
    """With no teams anyone who has the project may, and on a dataset with no owner anyone who is in a team."""
    teams, owner = context.project.settings.teams, owner_of(context, rule)
    actor, responsible = actor_in(context), [team for name, team in teams.items() if owner in (None, name)]
    return any(team.has(actor) for team in responsible) if teams else not actor.is_remote


def require(context: Context, kind: str, reason: str, version: Version | None = None, rule: str | None = None) -> None:
    if (
        not reason.strip()
        or len(reason) > LONGEST_REASON
        or not reason.replace("\n", "").replace("\t", "").isprintable()
    ):
        raise UsageError(f"Give a reason, in at most {LONGEST_REASON:,} printable characters. It goes on the record.")
    if not may_act(context, rule):
        owner = owner_of(context, rule)
        _record(context, acts.REFUSED, reason, version, rule, {"tried": kind})
        team = f"the team {owner}" if owner and context.project.settings.teams else "any team in dq.yaml"
        raise Refused(f"{actor_in(context).name} is neither a member nor a steward of {team}, and may not {kind} here.")


def record_act(
    context: Context,
    kind: str,
    reason: str,
    version: Version | None = None,
    rule: str | None = None,
    detail: dict[str, Any] | None = None,
    expires_at: datetime | None = None,
) -> None:
    require(context, kind, reason, version, rule)
    _record(context, kind, reason, version, rule, detail or {}, expires_at)


def _record(
    context: Context,
    kind: str,
    reason: str,
    version: Version | None,
    subject: str | None,
    detail: dict[str, Any],
    expires_at: datetime | None = None,
) -> None:
    actor, id, arrival = actor_in(context).name, version.id if version else None, version.arrival if version else None
    witnessed(context, [Act(kind, actor, reason, clock.now(), id, arrival, subject, detail, expires_at)])
    context.log(kind, id, actor=actor)


def witnessed(context: Context, done: Sequence[Act]) -> None:
    context.recorder.acts(done)
    witness(context.site)


def witness(site: Site) -> None:
    """A chain cannot show that its end was cut off, so the end is also noted outside the database."""
    log, note = AuditLog(site.database), site.lake.audit_head()
    with site.database.lock("(audit)"), suppress(OSError, ValueError, KeyError, TypeError):
        # A note that the chain contradicts is evidence, and stays.
        if (size := note.size()) is None or log.has(**json.loads(note.read(0, size))):
            (head,) = log.newest(1)
            note.write(json.dumps({name: head[name] for name in ("sequence", "hash")}).encode())
