"""Who is looking, as a signed cookie has it."""

import secrets
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, Form, Request

from dq_platform.model import clock
from dq_platform.model.acts import Actor
from dq_platform.model.errors import Refused
from dq_platform.server.access import same

LASTS = timedelta(hours=8)


class Stranger(Exception):
    """Must sign in first."""


def admit(request: Request, actor: Actor) -> None:
    """Starts a session for this actor."""
    # A cookie holds 4 kB, and some people are in hundreds of groups.
    known = {group for team in request.app.state.backend.declared.settings.teams.values() for group in team.groups}
    request.session.clear()
    request.session.update(name=actor.name, groups=sorted(actor.groups & known), csrf=secrets.token_urlsafe())
    request.session["until"] = (clock.now() + LASTS).timestamp()


def visitor(request: Request) -> Actor | None:
    """Who is signed in to this session, if anyone."""
    session = request.session
    if session.get("until", 0) <= clock.now().timestamp():
        return None
    return Actor(session["name"], frozenset(session["groups"]), is_remote=bool(request.app.state.access.issuer))


def may_look(request: Request) -> None:
    """Turns away a visitor who must sign in first."""
    if request.app.state.access.issuer and not visitor(request):
        raise Stranger


def _sender(request: Request, csrf: Annotated[str, Form()] = "") -> Actor:
    if not (actor := visitor(request)):
        raise Stranger
    if not same(csrf, request.session["csrf"]):
        raise Refused("Nothing was done, because that form did not come from this console. Load the page again.")
    return actor


Sender = Annotated[Actor, Depends(_sender)]
