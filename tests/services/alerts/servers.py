"""Receivers on loopback: a recording HTTP server, and Debian's Alertmanager and Prometheus."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest

from rigs.postgres import free_port


def program(name, package):
    found = shutil.which(name)
    if found is None:
        reason = f"needs {name} (Debian: {package})"
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)
    return found


def eventually(look, seconds=90):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return seen


class Inbox(HTTPServer):
    """Keeps what it accepts. `replies` are (status, body, headers), used up before it says 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Recorder)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.headers, self.replies, self.calls = [], [], [], 0
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def events(self):
        return [body["event"] for body in self.bodies]

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        inbox = self.server
        inbox.calls += 1
        inbox.headers.append(self.headers)
        status, text, headers = inbox.replies.pop(0) if inbox.replies else (200, "ok", {})
        if status == 200:
            inbox.bodies.append(body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(text)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def running(command, ready_url, log, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)

    def ready():
        assert process.poll() is None, log.read_text()
        try:
            return client.get(ready_url).is_success
        except httpx.TransportError:
            return False

    try:
        with httpx.Client(trust_env=False) as client:
            eventually(ready)
        yield process
    finally:
        process.terminate()
        process.wait(60)


class Alertmanager:
    """Passes each change straight on to `inbox`."""

    def __init__(self, folder, inbox):
        self.program = program("prometheus-alertmanager", "prometheus-alertmanager")
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.folder, self.client = folder, httpx.Client(base_url=self.url, trust_env=False)
        route = {"receiver": "a", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
        receiver = {"name": "a", "webhook_configs": [{"url": inbox.url}]}
        (folder / "am.yml").write_text(json.dumps({"route": route, "receivers": [receiver]}))

    def run(self):
        command = [
            self.program,
            f"--config.file={self.folder / 'am.yml'}",
            f"--storage.path={self.folder / 'am'}",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]
        return running(command, f"{self.url}/-/ready", self.folder / "am.log")

    def alerts(self):
        return self.client.get("/api/v2/alerts").json()

    def states(self):
        return [alert["status"]["state"] for alert in self.alerts()]
