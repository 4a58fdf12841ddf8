"""Reach a notifier without ever repeating its address or its credentials.

Errors are therefore worded here, from a status or an exception's type. The text of an exception or
of a reply may quote the request.
"""

import logging
import os
import re
from typing import Any

import httpx

from robustcast._utils.errors import RobustcastError
from robustcast_services.outbound import seconds_to_wait, tls_context

# At their lower levels these two log every address that they call.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)

TIMEOUT = 10
_LONGEST_WAIT = 3600


class DeliveryError(RobustcastError):
    """A message did not arrive. If `final`, sending it again would not help."""

    def __init__(self, reason: str, *, final: bool = False, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.final = final
        self.retry_after = retry_after


def secret(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    raise DeliveryError(f"the environment variable {variable} is not set")


def call(method: str, url: str, headers: dict[str, str], **options: Any) -> httpx.Response:
    """One request, which must succeed. Redirects are not followed: they would carry the secret."""
    try:
        response = httpx.request(
            method, url, headers=headers, timeout=TIMEOUT, verify=tls_context(), **options
        )
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, ValueError):
        raise DeliveryError("its address or token is not well formed") from None
    except httpx.TimeoutException:
        raise DeliveryError(f"no answer within {TIMEOUT} seconds") from None
    except httpx.HTTPError as error:
        raise DeliveryError(f"it could not be reached ({type(error).__name__})") from None
    if response.is_success:
        return response
    status, word = response.status_code, response.text.strip()
    # Slack explains itself in one word, such as channel_is_archived.
    safe = re.fullmatch(r"[a-z]+(_[a-z]+){1,4}", word) and word not in f"{url} {headers}"
    raise DeliveryError(
        f"it answered {status} {word if safe else httpx.codes.get_reason_phrase(status)}".strip(),
        final=status < 500 and status not in (408, 425, 429),
        retry_after=min(seconds_to_wait(response.headers), _LONGEST_WAIT),
    )
