"""Ready configurations for public data sets."""

from pathlib import Path
from typing import Any

from robustcast._utils.errors import InputError
from robustcast_services.presets.fred import economy
from robustcast_services.presets.uci import air, bike

PRESETS = {"bike": bike, "air": air, "economy": economy}


def preset_config(name: str, data: Path | None) -> dict[str, Any]:
    """The settings of `robustcast.toml`, for the files at `data` or else the publisher's."""
    if name not in PRESETS:
        raise InputError(f"There is no preset {name!r}. Use one of: {', '.join(PRESETS)}.")
    if data is not None:
        data = data.expanduser().resolve()
        if not data.exists():
            raise InputError(f"--data names {data}, which does not exist. Check the path.")
    return {"streams": PRESETS[name](data)}
