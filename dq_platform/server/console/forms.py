"""A steward's acts. Each ends on the page that it began on, with a line that says what came of it."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response

from dq_platform.model.errors import UsageError
from dq_platform.model.fields import Duration
from dq_platform.server import actions, faults
from dq_platform.server.api import backend_of
from dq_platform.server.console.sessions import back_to
from dq_platform.server.console.visitors import Sender

router = APIRouter(prefix="/datasets/{name}")
Text = Annotated[str, Form()]
_DONE = {"confirm": "Confirmed", "withdraw": "Withdrew", "promote": "Promoted", "close": "Closed the window of"}
_LONGEST_NOTICE = 500


def _told(request: Request, back: str, status: int, text: str) -> Response:
    request.session["notice"] = {
        "is_fine": status == 200,
        "text": text.encode()[:_LONGEST_NOTICE].decode(errors="ignore"),
    }
    return back_to(back)


def _reason(typed: str) -> str:
    return typed.replace("\r\n", "\n")


def _decided(result: dict[str, Any]) -> tuple[int, str]:
    if result["decision"] == "promoted":
        return 200, f"{result['source']} is served. {result['message']}"
    return 409, f"That is on the record, but {result['source']} is still held. {result['message']}"


@router.post("/versions/{version}")
def on_version(
    request: Request,
    actor: Sender,
    name: str,
    version: str,
    act: Annotated[Literal["approve", "override", "dismiss"], Form()],
    reason: Text = "",
    back: Text = "/inbox",
    lasting: Annotated[Duration | None, Form()] = None,
) -> Response:
    """Approves, overrides or dismisses a version from its form."""
    try:
        project = backend_of(request).acting(actor)
        if act == "dismiss":
            state = actions.dismiss(project, name, version, _reason(reason))["state"]
            return _told(request, back, 200, f"Dismissed. {name} is {state}.")
        if act == "approve":
            return _told(request, back, *_decided(actions.approve(project, name, version, _reason(reason))))
        if lasting is None:
            raise UsageError("Say how long the override lasts.")
        return _told(request, back, *_decided(actions.override(project, name, version, lasting, _reason(reason))))
    except faults.EXPECTED as error:
        return _told(request, back, *faults.explained(error))


@router.post("/rules/{rule}")
def on_rule(
    request: Request,
    actor: Sender,
    name: str,
    rule: str,
    act: Annotated[actions.RuleAct, Form()],
    reason: Text = "",
    back: Text = "/inbox",
) -> Response:
    """Acts on a rule from its form."""
    try:
        state = actions.on_rule(backend_of(request).acting(actor), name, act, rule, _reason(reason))["state"]
        return _told(request, back, 200, f"{_DONE[act]} {rule}. {name} is {state}.")
    except faults.EXPECTED as error:
        return _told(request, back, *faults.explained(error))
