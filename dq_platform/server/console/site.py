"""The console as an application of its own, so that the API pays for no session and takes no cookie."""

from pathlib import Path
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware

from dq_platform.model.fields import fingerprint
from dq_platform.server import faults
from dq_platform.server.access import Access
from dq_platform.server.backend import Backend
from dq_platform.server.console import forms, pages, sessions, visitors
from dq_platform.server.console.rendering import render


def _as_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, "There is no such page."
    elif isinstance(error, RequestValidationError):
        status, message = 400, "Part of that address or form is missing or wrong."
    else:
        status, message = faults.explained(error)
    return render(request, "problem", status, code=status, message=message)


def _to_sign_in(request: Request, _: Exception) -> Response:
    if request.method != "GET":
        return render(request, "problem", 401, code=401, message="Nothing was done, because you are not signed in.")
    back = f"{request.url.path}?{request.url.query}".rstrip("?")
    return RedirectResponse(f"/sign-in?{urlencode({'back': back})}", 303)


def console(backend: Backend, access: Access) -> FastAPI:
    """Builds the console's app."""
    app = FastAPI(openapi_url=None)
    app.state.backend, app.state.access = backend, access
    app.add_middleware(
        SessionMiddleware,
        secret_key=access.session_key,
        # Cookies take no notice of ports, and two projects may be served on one machine.
        session_cookie="__Host-dq" if access.is_https else f"dq-{fingerprint(str(backend.declared.root))[:6]}",
        max_age=int(visitors.LASTS.total_seconds()),
        https_only=access.is_https,
    )
    for kind in (*faults.EXPECTED, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _as_page)
    app.add_exception_handler(visitors.Stranger, _to_sign_in)
    for router in (sessions.router, pages.router, forms.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app
