import ssl
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import certifi
import pytest
import trustme

from robustcast_services.ingestor import remote
from robustcast_services.ingestor.pull import SourceError
from robustcast_services.monitor.transport import DeliveryError, call


class Empty(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


@contextmanager
def signed_by(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), Empty) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def as_a_source(url):
    with remote.Server(url) as server:
        return server.get().status


def as_a_notifier(url):
    return call("GET", url, {}).status_code


@pytest.mark.parametrize("ask", [as_a_source, as_a_notifier])
def test_an_own_authority_is_trusted_beside_the_public_ones(ask, tmp_path, monkeypatch):
    public, own, stranger = (trustme.CA() for _ in range(3))
    public.cert_pem.write_to_path(tmp_path / "public.pem")
    own.cert_pem.write_to_path(tmp_path / "own.pem")
    monkeypatch.setattr(certifi, "where", lambda: str(tmp_path / "public.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(remote, "sleep", lambda seconds: None)
    for authority in (public, own):
        with signed_by(authority) as url:
            assert ask(url) == 204
    with signed_by(stranger) as url, pytest.raises((SourceError, DeliveryError), match="reached"):
        ask(url)
