import ssl
from contextlib import contextmanager
from email import message_from_bytes, policy

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from rigs.postgres import free_port
from robustcast._utils.errors import InputError
from robustcast_services.monitor.delivery import deliver
from tests.services.alerts.world import HOUR, NOW, configure, report

pytestmark = pytest.mark.filterwarnings("ignore::Warning:aiosmtpd")
EMAIL = {
    "kind": "email",
    "host": "127.0.0.1",
    "sender": "Prévisions <rc@example.org>",
    "to": ["a@example.org"],
}


class Mailbox:
    def __init__(self):
        self.mails, self.passwords, self.replies = [], [], []

    async def handle_DATA(self, server, session, envelope):
        if self.replies:
            return self.replies.pop(0)
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    def authenticate(self, server, session, envelope, mechanism, login):
        self.passwords.append(login.password)
        return AuthResult(success=True)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@contextmanager
def mail_server(security, authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    options = {"starttls": {"tls_context": context}, "tls": {"ssl_context": context}, "none": {}}
    mailbox = Mailbox()
    server = Controller(
        mailbox,
        "127.0.0.1",
        free_port(),
        server_hostname="localhost",
        authenticator=mailbox.authenticate,
        auth_require_tls=False,
        **options[security],
    )
    server.start()
    try:
        yield mailbox, server.port
    finally:
        server.stop()


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_the_password_goes_only_to_a_trusted_server(security, authority, sqlite_store, monkeypatch):
    monkeypatch.setenv("SMTP_PASSWORD", "top secret")
    with mail_server(security, authority) as (mailbox, port), authority.cert_pem.tempfile() as pem:
        config = configure(EMAIL | {"port": port, "security": security, "username": "me"})
        report(sqlite_store, config, series=("北京\r\nBcc: b@example.org",))
        assert "SSLCertVerificationError" in deliver(sqlite_store, config, NOW).errors[0]
        assert mailbox.passwords == []
        monkeypatch.setenv("SSL_CERT_FILE", pem)
        assert deliver(sqlite_store, config, NOW + HOUR).sent == 1
    [mail] = mailbox.mails
    assert mailbox.passwords == [b"top secret"]
    assert (mail["Subject"], mail["Bcc"]) == ("[shops] forecast errors have stayed high", None)
    assert "Series: 北京 Bcc: b@example.org" in mail.get_content()


def test_a_server_without_encryption_gets_no_password(authority, sqlite_store, monkeypatch):
    monkeypatch.setenv("SMTP_PASSWORD", "top secret")
    with mail_server("none", authority) as (mailbox, port):
        config = configure(EMAIL | {"port": port, "username": "me"})
        report(sqlite_store, config)
        assert deliver(sqlite_store, config, NOW).errors
    assert mailbox.passwords == mailbox.mails == []
    with pytest.raises(InputError, match="never sent in the clear"):
        configure(EMAIL | {"security": "none", "username": "me"})


@pytest.mark.parametrize("address", ["a@[", "a@example.org, b@example.org", "a@b\nBcc: c@d", "ops"])
def test_what_is_not_one_address_is_refused(address):
    with pytest.raises(InputError, match="give one address"):
        configure(EMAIL | {"to": [address]})


@pytest.mark.parametrize("reply, arrive", [("451 Try later", 1), ("554 Never", 0)])
def test_only_a_passing_refusal_is_retried(reply, arrive, authority, sqlite_store):
    with mail_server("none", authority) as (mailbox, port):
        mailbox.replies = [reply]
        config = configure(EMAIL | {"port": port, "security": "none"})
        report(sqlite_store, config)
        assert reply[:3] in deliver(sqlite_store, config, NOW).errors[0]
        deliver(sqlite_store, config, NOW + HOUR)
    assert len(mailbox.mails) == arrive


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({}, ("starttls", 587)),
        ({"security": "tls"}, ("tls", 465)),
        ({"port": 465}, ("tls", 465)),
        ({"security": "tls", "port": 2465}, ("tls", 2465)),
        ({"security": "starttls", "port": 465}, ("starttls", 465)),
    ],
)
def test_implicit_tls_and_its_port_imply_each_other(given, meant):
    [notifier] = configure(EMAIL | given).notifiers
    assert (notifier.security, notifier.port) == meant
