"""Tells a webhook that a command failed. Only names and causes are sent, and the URL is never shown."""

import json
import socket
import ssl
import threading
from base64 import b64encode
from collections.abc import Mapping, Sequence
from urllib import request
from urllib.parse import unquote_to_bytes, urlsplit

from ebbtide.errors import Exit, PolicyError
from ebbtide.ledger import timestamp
from ebbtide.lifecycle.results import Problem, log
from ebbtide.policy import Policy
from ebbtide.policy.health import webhook_url

_MOST_NAMED = 10


def notify(policy: Policy, command: str, code: Exit, problems: Mapping[str | None, Sequence[Problem]]) -> str | None:
    """`problems` are by stream, or under None for the whole command. Gives a sentence if the call failed."""
    assert policy.health.webhook
    try:
        with policy.locator.at("health", "webhook"):
            url = webhook_url(policy.health.webhook)
    except PolicyError as error:
        return f"The webhook was not called: {error}"
    if failure := _post(url, _payload(policy, command, code, problems), policy.health.webhook_timeout.seconds):
        log.warning("webhook failed", extra={"facts": {"command": command, "reason": failure}})
        return f"The webhook was not delivered ({failure}); check `health.webhook` and its server."
    return None


def _payload(policy: Policy, command: str, code: Exit, problems: Mapping[str | None, Sequence[Problem]]) -> bytes:
    causes = dict.fromkeys((stream, problem.cause) for stream, found in problems.items() for problem in found)
    named = [f"{stream}: {cause}" if stream else cause for stream, cause in causes]
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    host = socket.gethostname()
    payload = {
        "text": f"ebbtide {command} on {host} exited with {code:d} ({', '.join(named[:_MOST_NAMED])}{more})",
        "command": command,
        "exit_code": int(code),
        "at": timestamp(),
        "host": host,
        "policy": policy.path.name,
        "problems": [{"stream": stream, "cause": cause} for stream, cause in causes],
    }
    return json.dumps(payload).encode()


def _post(url: str, body: bytes, seconds: float) -> str | None:
    """In a thread, because a socket's timeout bounds neither a name's look-up nor an answer that trickles in."""
    outcome: list[str | None] = []
    caller = threading.Thread(target=lambda: outcome.append(_send(url, body, seconds)), daemon=True)
    caller.start()
    caller.join(seconds)
    return outcome[0] if outcome else "no answer in time"


def _send(url: str, body: bytes, seconds: float) -> str | None:
    parts, headers = urlsplit(url), {"Content-Type": "application/json", "User-Agent": "ebbtide"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = (
            f"Basic {b64encode(unquote_to_bytes(login if ':' in login else login + ':')).decode()}"
        )
    try:
        # With only these handlers, no redirect is followed.
        opener = request.OpenerDirector()
        for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
            opener.add_handler(handler)
        with opener.open(
            request.Request(parts._replace(netloc=host).geturl(), body, headers), timeout=seconds
        ) as answer:
            status = int(answer.status)
    except Exception as error:
        return _reason(getattr(error, "reason", error))
    if 200 <= status < 300:
        return None
    return f"HTTP {status}" + (", and redirects are not followed" if 300 <= status < 400 else "")


def _reason(error: object) -> str:
    """A library's own message may quote the URL."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, ssl.SSLError):
        return "TLS failed, or the certificate is not trusted"
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__
