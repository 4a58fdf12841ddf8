"""Two finished data sets of the UCI Machine Learning Repository. Each is downloaded once."""

import re
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any

from robustcast._utils.errors import InputError
from robustcast.tables.columns import Columns
from robustcast.tables.io.formats import Upload
from robustcast.tables.io.raw import listed
from robustcast.tables.io.write import write_whole
from robustcast.tables.parse.rows import wanted_for
from robustcast.tables.read import expand, read_raws
from robustcast_services.ingestor.kinds.url import download, member

BIKE_URL = "https://archive.ics.uci.edu/static/public/275/bike+sharing+dataset.zip"
AIR_URL = "https://archive.ics.uci.edu/static/public/394/pm2+5+data+of+five+chinese+cities.zip"
_AIR_ARCHIVE = "FiveCitiePMData.rar"
_CITIES = ("Beijing", "Chengdu", "Guangzhou", "Shanghai", "Shenyang")
_CITY = r"^([^\W\d_]+?)(?:PM|[\W\d_])"
_DOWNLOADS = Path("data")


def bike(data: Path | None) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "time": ["dteday", "hr"],
        "target": "cnt",
        "known": ["temp", "atemp", "hum", "windspeed", "weathersit", "workingday", "holiday"],
    }
    if data is None:
        data = (_DOWNLOADS / "bike" / "hour.csv").resolve()
        if not data.exists():
            _save(data, member(_fetch(BIKE_URL), data.name).data)
    elif data.suffix.lower() == ".zip":
        unpacked = (_DOWNLOADS / "bike" / "hour.csv").resolve()
        _save(unpacked, member(Upload(str(data), data.read_bytes()), unpacked.name).data)
        data = unpacked
    paths = _files_with(columns, data)
    return {"bike": {"horizon": 24, "columns": columns, "sources": [{"path": paths}]}}


def air(data: Path | None) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "time": ["year", "month", "day", "hour"],
        "target": "PM_US Post",
        "known": ["DEWP", "HUMI", "PRES", "TEMP", "cbwd", "Iws", "precipitation"],
        "categorical": ["cbwd"],
        "missing": ["-9999", "999990"],
    }
    if data is None or data.suffix.lower() in (".zip", ".rar"):
        folder = (_DOWNLOADS / "air").resolve()
        if data is not None:
            _unpack_air(Upload(str(data), data.read_bytes()), folder)
        elif len(list(folder.glob("*.csv"))) < len(_CITIES):
            _unpack_air(_fetch(AIR_URL), folder)
        data = folder
    paths = _files_with(columns, data)
    source: dict[str, Any] = {"path": paths}
    cities = {match[1] for path in paths if (match := re.search(_CITY, Path(path).name))}
    if len(cities) == len(paths):
        source["series_pattern"] = _CITY
    return {"air": {"horizon": 24, "columns": columns, "sources": [source]}}


def _files_with(columns: dict[str, Any], data: Path) -> list[str]:
    """Those of the files that have the preset's columns: bike's folder also has daily totals."""
    wanted = wanted_for(Columns(**columns))
    paths = [
        str(path)
        for path in expand(data)
        if all(raw.find(name) for raw in read_raws(path, wanted) for name in wanted.names)
    ]
    if not paths:
        raise InputError(
            f"No file at {data} has the preset's columns: {listed(wanted.names, 12)}. Check --data."
        )
    return paths


def _fetch(url: str) -> Upload:
    upload, _ = download(url, {})
    assert upload is not None
    return upload


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)


def _unpack_air(archive: Upload, folder: Path) -> None:
    import rarfile  # type: ignore[import-untyped]

    content = member(archive, _AIR_ARCHIVE).data if archive.data[:2] == b"PK" else archive.data
    try:
        with rarfile.RarFile(BytesIO(content)) as opened:
            for name in opened.namelist():
                if name.lower().endswith(".csv"):
                    _save(folder / PurePath(name).name, opened.read(name))
    except rarfile.Error:
        kept = folder.parent / _AIR_ARCHIVE
        _save(kept, content)
        raise InputError(
            f"{kept} could not be unpacked. RAR needs unar, unrar, 7z or bsdtar: install one and "
            "try again, or unpack it yourself and give the folder with --data."
        ) from None
