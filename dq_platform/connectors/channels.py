"""One alert, in the form that Slack, PagerDuty, a mail server or a webhook takes.

Their addresses are secrets, so no error here repeats one.
"""

import html
import os
import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate
from typing import Any
from urllib.parse import unquote, urlsplit

from dq_platform.model.alerts import OPENED, Email, PagerDuty, Route, Slack, Webhook
from dq_platform.model.fields import Strict

_SECONDS = 10
_LONGEST_TEXT = 1000
_NEVER_TAKEN = (400, 413, 422)


class Down(Exception):
    """The receiver did not take the message, and may take it later."""


class Rejected(Exception):
    """The receiver will never take this message."""


def post(url: str, body: Any, headers: dict[str, str] | None = None) -> None:
    """Posts JSON to a URL, and raises Down or Rejected unless it is accepted."""
    import httpx  # slow to import, and most commands send nothing

    try:
        status = httpx.post(url, json=body, headers=headers, timeout=_SECONDS).status_code
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise Down(type(error).__name__) from None
    if status >= 300:
        raise (Rejected if status in _NEVER_TAKEN else Down)(f"HTTP {status}")


def _title(alert: dict[str, Any]) -> str:
    return f"{alert['severity'].capitalize() if alert['event'] == OPENED else 'Resolved'}: {alert['title']}"


def _text(alert: dict[str, Any]) -> str:
    return ("" if alert["event"] == OPENED else "This has ended: ") + str(alert["summary"])[:_LONGEST_TEXT]


def _for_slack(alert: dict[str, Any]) -> dict[str, Any]:
    """Plain text throughout, so that a file named <!channel> calls nobody."""
    blocks = [
        {"type": kind, "text": {"type": "plain_text", "text": text, "emoji": False}}
        for kind, text in (("header", _title(alert)[:150]), ("section", _text(alert)))
    ]
    link = [{"type": "section", "text": {"type": "mrkdwn", "text": f"<{alert['url']}|Open in the console>"}}]
    return {
        "text": html.escape(_title(alert), quote=False),
        "mrkdwn": False,
        "blocks": blocks + link * bool(alert["url"]),
    }


def _for_pagerduty(route: PagerDuty, alert: dict[str, Any]) -> dict[str, Any]:
    event = {"routing_key": os.environ[route.routing_key_env].strip(), "dedup_key": alert["incident"]}
    if alert["event"] != OPENED:
        return event | {"event_action": "resolve"}
    payload = {
        "summary": f"{alert['title']}: {alert['summary']}"[:_LONGEST_TEXT],
        "source": alert["dataset"],
        "severity": "critical" if alert["severity"] == "page" else "warning",
        "class": alert["kind"],
        "timestamp": alert["at"],
    }
    links = [{"href": alert["url"], "text": "Open in the console"}] if alert["url"] else []
    return event | {"event_action": "trigger", "payload": payload, "links": links}


def _mail(route: Email, alert: dict[str, Any]) -> None:
    message, thread = EmailMessage(), f"<{alert['incident']}.{OPENED}@dq-platform>"
    message["Subject"], message["From"], message["To"] = " ".join(_title(alert).split()), route.sender, route.to
    message["Date"], message["Message-ID"] = formatdate(usegmt=True), f"<{alert['id']}@dq-platform>"
    if alert["event"] != OPENED:
        message["In-Reply-To"] = message["References"] = thread
    message.set_content("\n\n".join(filter(None, (_text(alert), alert["url"]))), cte="quoted-printable")
    try:
        with _smtp(os.environ[route.smtp_url_env].strip()) as server:
            server.send_message(message)
    except (OSError, ValueError) as error:
        is_final = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
        raise (Rejected if is_final else Down)(type(error).__name__) from None


def _smtp(address: str) -> smtplib.SMTP:
    url, secure = urlsplit(address), ssl.create_default_context()
    if url.scheme not in ("smtp", "smtps") or not url.hostname:
        raise Down("its variable does not hold an smtp:// or smtps:// URL")
    if url.scheme == "smtps":
        server: smtplib.SMTP = smtplib.SMTP_SSL(url.hostname, url.port or 465, timeout=_SECONDS, context=secure)
    else:
        server = smtplib.SMTP(url.hostname, url.port or 587, timeout=_SECONDS)
        if url.hostname not in ("localhost", "127.0.0.1", "::1"):
            server.starttls(context=secure)
    if url.username:
        server.login(unquote(url.username), unquote(url.password or ""))
    return server


def require_variables(receiver: Strict) -> None:
    """Raises Down if an environment variable that the receiver needs is not set."""
    if missing := sorted(name for name in receiver.variables() if not os.environ.get(name)):
        raise Down(f"the environment lacks {', '.join(missing)}")


def send(route: Route, alert: dict[str, Any]) -> None:
    """Sends one alert along a route, and raises Down or Rejected unless it is accepted."""
    require_variables(route)
    match route:
        case Slack():
            post(os.environ[route.url_env].strip(), _for_slack(alert))
        case Webhook():
            post(os.environ[route.url_env].strip(), alert, {"Idempotency-Key": alert["id"]})
        case PagerDuty():
            post(route.url, _for_pagerduty(route, alert))
        case Email():
            _mail(route, alert)
