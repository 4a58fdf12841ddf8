"""The `[web]` table of robustcast.toml. A token is named by its environment variable."""

import ipaddress
import os
import re
from dataclasses import dataclass, field

from pydantic import Field

from robustcast._utils.errors import InputError
from robustcast_services.settings import Settings, VariableName

_TOKEN = re.compile(r"[!-~]{16,}")
_MAKE_ONE = "`openssl rand -hex 24` makes one."


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. Nothing is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Tokens:
    read: str | None = field(repr=False)
    write: str | None = field(repr=False)

    @property
    def required(self) -> bool:
        return bool(self.read or self.write)


class WebSettings(Settings):
    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, lt=65536)
    read_token_env: VariableName = "ROBUSTCAST_READ_TOKEN"
    write_token_env: VariableName = "ROBUSTCAST_WRITE_TOKEN"

    def tokens(self) -> Tokens:
        """The tokens in the environment. Any address but loopback needs at least one."""
        tokens = Tokens(self._token("read_token_env"), self._token("write_token_env"))
        if tokens.read and tokens.read == tokens.write:
            raise InputError(
                f"{self.read_token_env} and {self.write_token_env} hold the same token, so every "
                f"reader could write. Give each its own: {_MAKE_ONE}"
            )
        if not tokens.required and not is_loopback(self.host):
            raise InputError(
                f"Listening on {self.host!r} would open the service to the network with no token. "
                f"Set {self.read_token_env}, and {self.write_token_env} to allow changes: "
                f"{_MAKE_ONE}"
            )
        return tokens

    def _token(self, setting: str) -> str | None:
        variable = getattr(self, setting)
        token = os.environ.get(variable, "").strip()
        if not token and setting in self.model_fields_set:
            raise InputError(f"web.{setting} names {variable}, which is not set. {_MAKE_ONE}")
        if token and not _TOKEN.fullmatch(token):
            raise InputError(
                f"The token in {variable} must be 16 or more ASCII characters with no spaces. "
                f"{_MAKE_ONE}"
            )
        return token or None
