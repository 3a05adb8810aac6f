"""Signing in and out."""

import re
import secrets
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from dq_platform.server.access import CALLBACK, Access, same
from dq_platform.server.console.rendering import render
from dq_platform.server.console.visitors import Sender, admit
from dq_platform.server.oidc import NotSignedIn

router = APIRouter()


def back_to(path: str) -> Response:
    """Redirects to the page that the visitor came from, if it is one of our own."""
    return RedirectResponse(path if re.fullmatch(r"/(?!/)[\w/.?&=%+-]{0,300}", path, re.ASCII) else "/", 303)


@router.get("/sign-in")
def sign_in(request: Request, token: str = "", back: str = "/") -> Response:
    """Starts a sign-in, at the issuer or with the server's token."""
    access: Access = request.app.state.access
    if not access.issuer:
        return with_token(request, token) if token else render(request, "sign_in")
    attempt = {name: secrets.token_urlsafe(32) for name in ("state", "nonce", "verifier")}
    request.session["attempt"] = attempt | {"back": back[:300]}
    return RedirectResponse(access.issuer.sign_in_page(**attempt), 303)


@router.post("/sign-in")
def with_token(request: Request, token: Annotated[str, Form()]) -> Response:
    """Signs in with the server's token."""
    access: Access = request.app.state.access
    if access.issuer:
        raise NotSignedIn("This console signs in through its issuer.")
    admit(request, access.holder_of(token.strip()))
    return back_to("/")


@router.get(CALLBACK)
def returning(request: Request, code: str = "", state: str = "") -> Response:
    """Finishes a sign-in when the issuer sends the browser back."""
    attempt, issuer = request.session.pop("attempt", None), request.app.state.access.issuer
    if not (issuer and attempt and code and same(state, attempt["state"])):
        raise NotSignedIn("The sign-in was refused, or was not started in this browser.")
    admit(request, issuer.redeem(code, attempt["nonce"], attempt["verifier"]))
    return back_to(attempt["back"])


@router.post("/sign-out")
def sign_out(request: Request, _: Sender) -> Response:
    """Ends the session."""
    request.session.clear()
    return render(request, "sign_in")
