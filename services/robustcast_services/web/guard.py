"""Who may ask what: tokens, other origins, and names that were rebound to this machine."""

from hmac import compare_digest
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from robustcast_services.web.settings import Tokens, is_loopback

Refusal = tuple[HTTPStatus, str]

_NEEDS_WRITE_TOKEN = "This token can only read. Changes need the write token."
_READ_ONLY = "This service is read-only. To allow changes, start it with a write token as well."
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", _POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def is_public(path: str) -> bool:
    """Whether a path holds none of the user's data."""
    return path in ("/", "/healthz", "/openapi.json") or path.startswith("/static/")


def only_reads(method: str, path: str) -> bool:
    return method in ("GET", "HEAD") or path.endswith("/what-if")


class Guard:
    """Refuses a request before any route runs or any of its body is read."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self.app = app
        self.tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        respond = self.app
        if refusal := self._refusal(scope["method"], scope["path"], dict(scope["headers"])):
            status, reason = refusal
            token_helps = status == HTTPStatus.UNAUTHORIZED or reason == _NEEDS_WRITE_TOKEN
            challenge = {"WWW-Authenticate": "Bearer"} if token_helps else {}
            respond = JSONResponse({"detail": reason}, status, challenge)
        return await respond(scope, receive, send_with_headers)

    def _refusal(self, method: str, path: str, headers: dict[bytes, bytes]) -> Refusal | None:
        # A link from a chat message or an alert may open the dashboard, which holds no data.
        if (method, path) != ("GET", "/") and _is_from_another_origin(headers):
            return HTTPStatus.FORBIDDEN, "Pages from other origins may not use this service."
        if not self.tokens.required:
            # A page whose own name now resolves to 127.0.0.1 counts as the same origin.
            if _names_loopback(headers.get(b"host", b"")):
                return None
            return HTTPStatus.FORBIDDEN, (
                "With no token set, the service answers only to localhost or a loopback address. "
                "Use one of those, or set a token to serve under another name."
            )
        if is_public(path):
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        given = given.strip() if scheme.lower() == b"bearer" else b""
        if _matches(given, self.tokens.write):
            return None
        if not _matches(given, self.tokens.read):
            return HTTPStatus.UNAUTHORIZED, "Send a valid token as `Authorization: Bearer TOKEN`."
        if only_reads(method, path):
            return None
        return HTTPStatus.FORBIDDEN, _NEEDS_WRITE_TOKEN if self.tokens.write else _READ_ONLY


def _matches(given: bytes, token: str | None) -> bool:
    return token is not None and compare_digest(given, token.encode())


def _names_loopback(host: bytes) -> bool:
    try:
        address = urlsplit(f"//{host.decode()}")
    except ValueError:
        return False
    return address.username is None and is_loopback(address.hostname or "")


def _is_from_another_origin(headers: dict[bytes, bytes]) -> bool:
    # The browser's own verdict comes first: it stays right behind a proxy that rewrites Host.
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
