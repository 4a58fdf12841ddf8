import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from robustcast_services.config import parse_config
from robustcast_services.ingestor import remote


@pytest.fixture
def make_stream(tmp_path):
    """A stream whose relative paths start in the test's folder."""

    def make(*sources, name="s", model=None, **columns):
        stream = {
            "horizon": 1,
            "columns": {"time": "time", "target": "y", **columns},
            "sources": [{"path": s} if isinstance(s, str) else s for s in sources],
            "model": model or {},
        }
        return parse_config({"streams": {name: stream}}, tmp_path / "robustcast.toml").streams[name]

    return make


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A test that forgot its `url` must fail, not call a provider."""
    send = httpx.HTTPTransport.handle_request

    def checked(transport, request):
        assert request.url.host == "127.0.0.1"
        return send(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", checked)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def server(monkeypatch):
    """Answers with `answer(request)`, after any replies queued in `first`.

    A reply is a body, or a status, body and headers. Waits are recorded instead of slept.
    """
    state = SimpleNamespace(answer=None, first=[], requests=[], waits=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            request = SimpleNamespace(
                path=url.path, query=dict(parse_qsl(url.query)), headers=self.headers
            )
            state.requests.append(request)
            reply = state.first.pop(0) if state.first else state.answer(request)
            status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    monkeypatch.setattr(remote, "sleep", state.waits.append)
    monkeypatch.setattr(remote, "_turns", {})
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{listening.server_port}"
        yield state
        listening.shutdown()
