"""robustcast.toml as plain data, for commands that only read the store and must start quickly."""

import os
import tomllib
from pathlib import Path
from typing import Any

from robustcast._utils.errors import InputError

DEFAULT_PATH = Path("robustcast.toml")
DEFAULT_STORE = "sqlite:///robustcast.db"


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(
            f"There is no {path}. Write one with `robustcast init`, or name one with --config."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires. Save it so.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def store_url(path: Path, settings: dict[str, Any]) -> str:
    """The store's address. The environment comes first, so a password can stay out of the file."""
    from robustcast_services.store.database import parse_url

    url = os.environ.get("ROBUSTCAST_STORE") or str(settings.get("store", DEFAULT_STORE))
    return parse_url(url, path.parent).render_as_string(hide_password=False)


def choose_streams(names: list[str], wanted: str | None) -> list[str]:
    if wanted is None:
        return names
    if wanted not in names:
        raise InputError(f"There is no stream {wanted!r}. The streams are: {', '.join(names)}.")
    return [wanted]
