"""The `[[notifiers]]` tables of robustcast.toml. A secret is named by its environment variable."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from robustcast_services.settings import Settings, VariableName, shaped

_ADDRESS = r"[A-Za-z0-9_][A-Za-z0-9_.+'=-]*@[A-Za-z0-9][A-Za-z0-9.-]*"
Mailbox = Annotated[
    str,
    shaped(
        rf"{_ADDRESS}|\w[\w ]* <{_ADDRESS}>",
        "give one address, such as ops@example.org or Forecasts <ops@example.org>",
    ),
]
PlainUrl = Annotated[
    str,
    shaped(
        r"https?://[^\s/@]+(/\S*)?",
        "give an address that starts with http:// or https://. "
        "One that holds a password goes in the variable that url_env names",
    ),
]


class _Notifier(Settings):
    name: str = Field(min_length=1, max_length=100)
    """Tells notifiers apart in the outbox. The kind, unless given."""
    streams: tuple[str, ...] = ()
    """The streams that it is told about. Empty means all."""
    dashboard_url: PlainUrl | None = None
    """Where its readers reach the dashboard, for a link to the incident."""

    @model_validator(mode="before")
    @classmethod
    def _name_after_kind(cls, values: Any) -> Any:
        if isinstance(values, dict):
            return {"name": values.get("kind", cls.model_fields["kind"].default), **values}
        return values

    def covers(self, stream: str) -> bool:
        return not self.streams or stream in self.streams


class _Reminding(_Notifier):
    remind_hours: float = Field(default=24, ge=0, le=24 * 366)
    """How often an incident is repeated until someone acknowledges it. 0 means never."""


class _Addressed(_Notifier):
    url: PlainUrl | None = Field(default=None, repr=False)
    url_env: VariableName | None = None
    token_env: VariableName | None = None
    """Holds a bearer token."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give either url or url_env (the variable that holds the address)")
        return self


class Alertmanager(_Addressed):
    """One Alertmanager instance. A cluster takes one notifier for each."""

    kind: Literal["alertmanager"] = "alertmanager"


class Webhook(_Addressed, _Reminding):
    """Any address that takes JSON."""

    kind: Literal["webhook"] = "webhook"


class Slack(_Reminding):
    """A Slack incoming webhook, whose address is itself the secret."""

    kind: Literal["slack"] = "slack"
    url_env: VariableName = "SLACK_WEBHOOK_URL"

    @model_validator(mode="before")
    @classmethod
    def _keep_the_address_out(cls, values: Any) -> Any:
        if isinstance(values, dict) and "url" in values:
            raise ValueError(
                "Slack's address is a secret: remove url, and put the address in the environment "
                "variable SLACK_WEBHOOK_URL, or in the one that url_env names"
            )
        return values


class Email(_Reminding):
    """An SMTP server."""

    kind: Literal["email"] = "email"
    host: str
    port: int = Field(default=587, gt=0, lt=65536)
    security: Literal["starttls", "tls", "none"] = "starttls"
    sender: Mailbox
    to: tuple[Mailbox, ...] = Field(min_length=1)
    username: str | None = None
    password_env: VariableName = "SMTP_PASSWORD"

    @model_validator(mode="before")
    @classmethod
    def _pair_tls_with_its_port(cls, values: Any) -> Any:
        if isinstance(values, dict) and (
            values.get("security") == "tls" or values.get("port") == 465
        ):
            return {"security": "tls", "port": 465, **values}
        return values

    @model_validator(mode="after")
    def _protects_the_password(self) -> Self:
        if self.username and self.security == "none":
            raise ValueError('a password is never sent in the clear: use "starttls" or "tls"')
        return self


Notifier = Annotated[Alertmanager | Slack | Webhook | Email, Field(discriminator="kind")]


def check_notifiers(notifiers: tuple[Notifier, ...], streams: set[str]) -> None:
    """Refuse mistakes that would send a page nowhere."""
    names = [notifier.name for notifier in notifiers]
    for notifier in notifiers:
        if names.count(notifier.name) > 1:
            raise ValueError(f"two notifiers are called {notifier.name!r}: give each a name")
        if unknown := set(notifier.streams) - streams:
            raise ValueError(
                f"notifier {notifier.name!r} lists the stream {min(unknown)!r}, "
                f"which is not one of {', '.join(sorted(streams))}"
            )
