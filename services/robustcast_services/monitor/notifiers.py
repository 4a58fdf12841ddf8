"""Send one notice to Alertmanager, Slack, a webhook or a mailbox."""

import html
import smtplib
from datetime import datetime, timedelta
from email.message import EmailMessage
from email.utils import format_datetime
from typing import Any

from robustcast_services.monitor.notice import TEST, Notice
from robustcast_services.monitor.settings import Alertmanager, Email, Notifier, Slack, Webhook
from robustcast_services.monitor.transport import TIMEOUT, DeliveryError, call, secret
from robustcast_services.outbound import http_time, tls_context
from robustcast_services.store.monitoring.incidents import some

# Alertmanager ends an alert that is not renewed. This outlasts a weekly `robustcast run`.
ALERT_LIFETIME = timedelta(days=8)
_TEST_LIFETIME = timedelta(minutes=5)
_SLACK_CHARACTERS = 3000
_AUTHOR = "robustcast"


def send(notifier: Notifier, notice: Notice, now: datetime) -> None:
    """Raises `DeliveryError`, whose text holds no secret."""
    match notifier:
        case Alertmanager():
            _to_alertmanager(notifier, notice, now)
        case Slack():
            _to_slack(notifier, notice)
        case Webhook():
            _to_webhook(notifier, notice, now)
        case Email():
            _to_mailbox(notifier, notice, now)


def _address(notifier: Alertmanager | Webhook) -> tuple[str, dict[str, str]]:
    headers = (
        {"Authorization": f"Bearer {secret(notifier.token_env)}"} if notifier.token_env else {}
    )
    return notifier.url or secret(str(notifier.url_env)), headers


def _to_webhook(notifier: Webhook, notice: Notice, now: datetime) -> None:
    url, headers = _address(notifier)
    body = {
        "id": notice.id,
        "event": notice.event,
        "title": notice.title,
        "text": notice.text(notifier.dashboard_url),
        "model_version": notice.model_version,
        "incident": notice.incident.as_dict(now),
    }
    call("POST", url, headers | {"Idempotency-Key": notice.id}, json=body)


def _to_slack(notifier: Slack, notice: Notice) -> None:
    text = f"{notice.title}\n{notice.text(notifier.dashboard_url)}"[:_SLACK_CHARACTERS]
    # Unescaped, a series called <!channel> would notify everyone.
    body = {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}
    call("POST", secret(notifier.url_env), {}, json=body)


def _to_alertmanager(notifier: Alertmanager, notice: Notice, now: datetime) -> None:
    url, headers = _address(notifier)
    api = f"{url.rstrip('/').removesuffix('/api/v2/alerts')}/api/v2"
    incident = notice.incident
    # Labels are an alert's identity, so nothing that may change is among them.
    labels = {
        "alertname": "RobustcastIncident",
        "stream": incident.stream,
        "incident": str(incident.id),
        "kind": incident.paged_kind or incident.kind,
        "severity": "page",
    }
    start = incident.paged_at or now
    lifetime = _TEST_LIFETIME if notice.event == TEST else ALERT_LIFETIME
    end = max(start, incident.resolved_at or now + lifetime)
    alert: dict[str, Any] = {
        "labels": labels,
        "annotations": {
            "summary": notice.title,
            "description": notice.text(notifier.dashboard_url),
            "series": some(incident.series),
            "variables": some(incident.variables),
            "status": incident.status(now),
        },
        "startsAt": start.isoformat(),
        "endsAt": end.isoformat(),
    }
    if link := notice.link(notifier.dashboard_url):
        alert["generatorURL"] = link
    # A silence starts before its alert and ends after it, so that no page slips through.
    # Alertmanager knows no acknowledgement, so that is a silence too.
    if incident.quiet_until and not incident.resolved_at:
        _copy_silence(api, headers, labels, incident.quiet_until, now)
    reply = call("POST", f"{api}/alerts", headers, json=[alert])
    its_now = http_time(reply.headers.get("date"))
    if incident.resolved_at and its_now and its_now < end:
        # An end that is still to come by Alertmanager's clock loses to the later one that it has.
        alert |= {"startsAt": min(start, its_now).isoformat(), "endsAt": its_now.isoformat()}
        call("POST", f"{api}/alerts", headers, json=[alert])
    if incident.quiet_until and incident.resolved_at:
        _copy_silence(api, headers, labels, incident.resolved_at, now)
        # An end that Alertmanager met while the silence lasted was told to nobody.
        call("POST", f"{api}/alerts", headers, json=[alert])


def _copy_silence(
    api: str, headers: dict[str, str], labels: dict[str, str], until: datetime, now: datetime
) -> None:
    """Make Alertmanager's silence of an incident end when ours does. Others' are left alone."""
    matchers = [{"name": name, "value": value, "isRegex": False} for name, value in labels.items()]
    search = {"filter": f'incident="{labels["incident"]}"'}
    try:
        ours = {
            silence["id"]: datetime.fromisoformat(silence["endsAt"])
            for silence in call("GET", f"{api}/silences", headers, params=search).json()
            if silence["createdBy"] == _AUTHOR
            and silence["status"]["state"] != "expired"
            and {each["name"]: each["value"] for each in silence["matchers"]} == labels
        }
    except (ValueError, KeyError, TypeError):
        raise DeliveryError("its list of silences is not Alertmanager's", final=True) from None
    right = {key for key, end in ours.items() if abs(end - until) < timedelta(seconds=1)}
    # Alertmanager refuses a silence that has ended by the time it arrives.
    if not right and until > now + timedelta(minutes=1):
        silence = {
            "matchers": matchers,
            # It moves a past start up to its own present, so its clock may be behind ours.
            "startsAt": (now - timedelta(days=1)).isoformat(),
            "endsAt": until.isoformat(),
            "createdBy": _AUTHOR,
            "comment": "Acknowledged or silenced in robustcast. Change it there.",
        }
        call("POST", f"{api}/silences", headers, json=silence)
    for key in ours.keys() - right:
        call("DELETE", f"{api}/silence/{key}", headers)


def _to_mailbox(notifier: Email, notice: Notice, now: datetime) -> None:
    mail = EmailMessage()
    mail["From"] = notifier.sender
    mail["To"] = ", ".join(notifier.to)
    mail["Subject"] = notice.title
    mail["Date"] = format_datetime(now)
    mail["Message-ID"] = f"<{notice.id}@robustcast.invalid>"
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(notice.text(notifier.dashboard_url), cte="quoted-printable")
    password = secret(notifier.password_env) if notifier.username else ""
    try:
        with _connect(notifier) as server:
            if notifier.security == "starttls":
                server.starttls(context=tls_context())
            if notifier.username:
                server.login(notifier.username, password)
            refused = server.send_message(mail)
    except smtplib.SMTPRecipientsRefused as error:
        final = all(code >= 500 for code, _ in error.recipients.values())
        raise DeliveryError("the server refused every recipient", final=final) from None
    except smtplib.SMTPAuthenticationError:
        raise DeliveryError("the server refused the user name or password") from None
    except smtplib.SMTPResponseException as error:
        code = error.smtp_code
        raise DeliveryError(f"the server answered {code}", final=code >= 500) from None
    except (OSError, ValueError) as error:
        raise DeliveryError(f"it could not be reached ({type(error).__name__})") from None
    if refused:
        raise DeliveryError(f"the server refused {some(list(refused))}", final=True)


def _connect(notifier: Email) -> smtplib.SMTP:
    if notifier.security == "tls":
        # smtplib's own default accepts any certificate.
        context = tls_context()
        return smtplib.SMTP_SSL(notifier.host, notifier.port, timeout=TIMEOUT, context=context)
    return smtplib.SMTP(notifier.host, notifier.port, timeout=TIMEOUT)
