"""The status and the words for each kind of error."""

import logging

import sqlalchemy as sa

from dq_platform.model.errors import DqError, NotFound, Refused, UsageError
from dq_platform.server.oidc import NotSignedIn

EXPECTED = (DqError, sa.exc.SQLAlchemyError, OSError)
_STATUS = ((NotSignedIn, 401), (Refused, 403), (NotFound, 404), (UsageError, 400), (DqError, 503))


def explained(error: Exception) -> tuple[int, str]:
    """The HTTP status and the message for an error. An unexpected one is logged, and not shown."""
    if status := next((status for kind, status in _STATUS if isinstance(error, kind)), None):
        return status, str(error)
    # The driver's message names hosts and users, which are the operator's business.
    logging.getLogger("uvicorn.error").warning("%s: %s", type(error).__name__, getattr(error, "orig", error))
    store = "The lake" if isinstance(error, OSError) else "The state database"
    return 503, f"{store} cannot be reached, so nothing can be said to be safe."
