"""What every client of another server shares: whom it trusts, and how long it is told to wait."""

import ssl
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import certifi


def tls_context() -> ssl.SSLContext:
    """Trusts the public authorities, and also the system's or those in `SSL_CERT_FILE`."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


def http_time(text: str | None) -> datetime | None:
    """The time in a header such as `Date`, if it holds one."""
    try:
        time = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def seconds_to_wait(headers: Mapping[str, str], name: str = "retry-after") -> float:
    """What a header asks for, in seconds or as a time on the server's clock. 0 if it is absent."""
    asked = headers.get(name, "")
    if asked.isdecimal():
        return float(asked)
    until, now = http_time(asked), http_time(headers.get("date")) or datetime.now(UTC)
    return max((until - now).total_seconds(), 0) if until else 0
