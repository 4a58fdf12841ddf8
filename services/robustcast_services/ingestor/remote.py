"""Ask a web server politely, and say what went wrong without saying a secret."""

import json
import logging
import os
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any, Self
from urllib.parse import quote_plus

import httpx
import polars as pl

from robustcast._utils.errors import InputError
from robustcast_services.ingestor.pull import SourceError
from robustcast_services.outbound import seconds_to_wait, tls_context

MAX_ANSWER_BYTES = 1 << 30
_ATTEMPTS = 4
_LONGEST_WAIT_SECONDS = 65
_SILENCE_SECONDS = 60
_ANSWER_SECONDS = 1800
_TRANSIENT = (408, 423, 425, 429)
# Quotas are mostly by the minute, and the waits after a 429 add up to more than that.
_FIRST_WAIT_WHEN_THROTTLED = 10

_turns: dict[str, float] = {}
_turns_lock = threading.Lock()

# httpx logs each address, and FRED takes its key in the address.
_asking = ContextVar("asking", default=False)
for _logger in ("httpx", "httpcore.http11"):
    logging.getLogger(_logger).addFilter(lambda record: not _asking.get())


class Refused(InputError):
    """The server will give the same answer until the request is changed."""

    def __init__(self, host: str, status: int, reason: str) -> None:
        super().__init__(f"{host} refused the request ({status}: {reason}). Check the source.")
        self.status, self.reason = status, reason


@dataclass(frozen=True)
class Answer:
    status: int
    headers: httpx.Headers
    body: bytes


def secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        # What does not look like a variable's name may be the key, pasted in its place.
        name = variable if variable.isupper() else "that the source names"
        raise InputError(f"Set the environment variable {name} to the key for this source.")
    return value


class Server:
    """Requests to one host, paced across all threads.

    A request of weight 1 takes up `spacing` seconds, and a weight of `burst` may go at once.
    The statuses in `final` are not retried, although they usually pass.
    """

    def __init__(
        self,
        url: str,
        *,
        spacing: float = 0,
        burst: float = 1,
        final: Collection[int] = (),
        key: str | None = None,
        key_parameter: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            raise InputError("The source's `url` is no web address. Correct it.") from None
        self.host, self._spacing, self._burst = self._url.host, spacing, burst
        self._transient = set(_TRANSIENT) - set(final)
        self._query = {key_parameter: key} if key and key_parameter else {}
        secrets = [key, self._url.password, *self._url.params.values()]
        self._secrets = [text for text in secrets if text and (text == key or len(text) > 7)]
        # A redirect drops `Authorization` on leaving the host, but would carry other keys along.
        follow = key is None or "Authorization" in (headers or {})
        self._client = httpx.Client(
            headers=headers, timeout=_SILENCE_SECONDS, follow_redirects=follow, verify=tls_context()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def get(
        self,
        path: str = "",
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        weight: float = 1,
    ) -> Answer:
        url = self._url.copy_with(path=self._url.path.rstrip("/") + path) if path else self._url
        if query or self._query:
            url = url.copy_merge_params({**(query or {}), **self._query})
        for attempt in range(_ATTEMPTS):
            wait = 2.0**attempt
            self._take_turn(weight)
            try:
                answer = self._ask(url, headers)
            except httpx.HTTPError as error:
                fault = f"could not be reached ({self._redact(str(error)) or type(error).__name__})"
            else:
                if answer.status < 300 or answer.status == 304:
                    return answer
                reason = self._redact(_reason(answer))[:300]
                if answer.status < 500 and answer.status not in self._transient:
                    raise Refused(self.host, answer.status, reason)
                fault = f"answered {answer.status} ({reason})"
                wait = _wait_after(answer, wait)
            if wait > _LONGEST_WAIT_SECONDS or attempt == _ATTEMPTS - 1:
                break
            sleep(wait)
        raise SourceError(f"{self.host} {fault}. It will be asked again at the next pull.")

    def json(
        self, path: str = "", query: Mapping[str, Any] | None = None, weight: float = 1
    ) -> Any:
        return json.loads(self.get(path, query, weight=weight).body)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around code that takes answers apart: a maintenance page must not end in a traceback."""
        try:
            yield
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, pl.exceptions.PolarsError):
            raise SourceError(
                f"{self.host} gave an answer of an unknown shape. Check the source's `url`."
            ) from None

    def _take_turn(self, weight: float) -> None:
        with _turns_lock:
            paid_until = max(monotonic(), _turns.get(self.host, 0)) + weight * self._spacing
            _turns[self.host] = paid_until
        sleep(max(0, paid_until - max(weight, self._burst) * self._spacing - monotonic()))

    def _ask(self, url: httpx.URL, headers: Mapping[str, str] | None) -> Answer:
        quiet, body, deadline = _asking.set(True), bytearray(), monotonic() + _ANSWER_SECONDS
        try:
            with self._client.stream("GET", url, headers=headers) as response:
                for part in response.iter_bytes():
                    body += part
                    if len(body) > MAX_ANSWER_BYTES or monotonic() > deadline:
                        raise SourceError(
                            f"The answer of {self.host} passed the limit of "
                            f"{MAX_ANSWER_BYTES:,} bytes or {_ANSWER_SECONDS} seconds. "
                            "Download it by other means, and use a file source."
                        )
        finally:
            _asking.reset(quiet)
        return Answer(response.status_code, response.headers, bytes(body))

    def _redact(self, text: str) -> str:
        for hidden in self._secrets:
            text = text.replace(hidden, "***").replace(quote_plus(hidden), "***")
        return text


def _reason(answer: Answer) -> str:
    """The provider's own words, whatever content type it claims for them."""
    try:
        said = json.loads(answer.body)
        reason = next(said[key] for key in ("error_message", "reason", "detail") if key in said)
    except (ValueError, TypeError, StopIteration):
        return httpx.codes.get_reason_phrase(answer.status)
    return " ".join(str(reason).split())


def _wait_after(answer: Answer, backoff: float) -> float:
    """Seconds until the next try. `backoff` doubles from 1."""
    asked = seconds_to_wait(answer.headers)
    if answer.status == 429:
        asked = max(asked, seconds_to_wait(answer.headers, "x-ratelimit-reset"))
        asked = asked or backoff * _FIRST_WAIT_WHEN_THROTTLED
    return max(asked, backoff)
