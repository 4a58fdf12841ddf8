"""The presets, and the FRED-MD source behind one of them."""

import io
import math
import struct
import zipfile
import zlib
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from robustcast._utils.errors import InputError
from robustcast.tables.table import SERIES, TARGET, TIME
from robustcast_services.cli.app import app
from robustcast_services.config import load_config, parse_config
from robustcast_services.ingestor.ingest import collect
from robustcast_services.ingestor.pull import SourceError
from robustcast_services.presets import fred, preset_config, uci
from tests.services.ingest.helpers import load, pull


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def streams(name, data):
    return parse_config(preset_config(name, data)).streams


def zipped(members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as opened:
        for name, content in members.items():
            opened.writestr(name, content)
    return archive.getvalue()


def stored_rar(members):
    """RAR 4 without compression, which needs no outside program."""

    def block(kind, flags, fields):
        head = struct.pack("<BHH", kind, flags, 7 + len(fields)) + fields
        return struct.pack("<H", zlib.crc32(head) & 0xFFFF) + head

    archive = b"Rar!\x1a\x07\x00" + block(0x73, 0, bytes(6))
    for name, content in members.items():
        size, checksum = len(content), zlib.crc32(content)
        fields = struct.pack("<IIBIIBBHI", size, size, 2, checksum, 0, 20, 0x30, len(name), 0x20)
        archive += block(0x74, 0x8000, fields + name.encode()) + content
    return archive


@pytest.mark.parametrize("place", ["bike", "bike/hour.csv", None])
def test_bike(shared, server, monkeypatch, place):
    files = {path.name: path.read_bytes() for path in (shared / "data/bike").glob("*.csv")}
    server.answer = lambda request: zipped(files)
    monkeypatch.setattr(uci, "BIKE_URL", server.url)
    frame = collect(streams("bike", place and shared / "data" / place)["bike"]).frame
    assert (frame.height, frame[TARGET].sum()) == (17_379, 3_292_679)
    assert len(server.requests) == (place is None)


def test_air_has_five_cities_and_no_sentinel(shared):
    frame = collect(streams("air", shared / "data/pm25_five_cities")["air"]).frame
    counts = dict(frame.group_by(SERIES).agg(pl.count(TARGET)).rows())
    absent = {"Beijing": 2197, "Chengdu": 23684, "Guangzhou": 20232, "Shanghai": 18545}
    assert counts == {city: 52_584 - n for city, n in (absent | {"Shenyang": 30904}).items()}
    assert frame["HUMI"].min() >= 0
    assert frame["precipitation"].max() < 1_000


def test_air_is_downloaded_once_from_a_rar_in_a_zip(shared, server, monkeypatch):
    paths = sorted((shared / "data/pm25_five_cities").glob("*.csv"))
    files = {path.name: b"".join(path.read_bytes().splitlines(True)[:50]) for path in paths}
    server.answer = lambda request: zipped({"FiveCitiePMData.rar": stored_rar(files)})
    monkeypatch.setattr(uci, "AIR_URL", server.url)
    assert streams("air", None) == streams("air", None)
    assert len(server.requests) == 1
    assert collect(streams("air", None)["air"]).frame[SERIES].n_unique() == 5


def test_economy_from_a_folder_a_file_or_the_publisher(shared, server, monkeypatch):
    folder = shared / "data/fred_md"
    local = streams("economy", folder)
    tables = {name: collect(stream) for name, stream in local.items()}
    assert {name: table.frame.row(-1)[1:3] for name, table in tables.items()} == {
        "unemployment": (datetime(2025, 8, 1), 4.3),
        "production": (datetime(2025, 8, 1), 103.9203),
        "gdp": (datetime(2025, 6, 1), 23770.976),
    }
    assert local["production"].model.delays["CMRMTSPLx"] == 1
    assert list(streams("economy", folder / "fred_qd_2025-09.csv")) == ["gdp"]
    names = {"/monthly/current.csv": "md", "/quarterly/current.csv": "qd"}
    server.answer = lambda request: (
        (folder / f"fred_{names[request.path]}_2025-09.csv").read_bytes()
        if request.path in names
        else (404, b"", {})
    )
    monkeypatch.setattr(fred, "URL", server.url)
    assert_frame_equal(collect(streams("economy", None)["gdp"]).frame, tables["gdp"].frame)


def test_a_wrong_preset_or_place_is_explained(shared):
    for name, data, message in [
        ("trains", None, "bike, air, economy"),
        ("bike", shared / "nowhere", "does not exist"),
        ("bike", shared / "data/bike/day.csv", "has the preset's columns"),
        ("economy", shared / "data/bike", "is FRED-MD or FRED-QD"),
    ]:
        with pytest.raises(InputError, match=message):
            preset_config(name, data)


def test_each_transformation_code(make_stream, tmp_path):
    x, names = [2.0, 3.0, 7.0, 8.0], [f"c{code}" for code in range(1, 8)]
    lines = [f"sasdate,y,{','.join(names)}", "Transform:,5,1,2,3,4,5,6,7"]
    lines += [f"{month}/1/2020" + f",{value}" * 8 for month, value in enumerate(x, 1)]
    lines += ["6/1/2020" + ",9" * 8, "7/1/2020" + ",0" * 8]
    (tmp_path / "md.csv").write_text("\n".join(lines))
    frame = collect(
        make_stream({"kind": "fred_md", "path": "md.csv"}, past=names, dayfirst=False)
    ).frame
    ln = math.log
    expected = [8, 1, -3, ln(8), ln(8 / 7), ln(8) - 2 * ln(7) + ln(3), 8 / 7 - 7 / 3]
    assert frame.select(TARGET, *names).row(3) == pytest.approx([8, *expected])
    # No difference reaches across the absent May, and zero has no logarithm.
    assert frame.select(names).row(4) == (9, None, None, pytest.approx(ln(9)), None, None, None)
    assert frame.select("c2", "c4").row(5) == (-9, None)


def test_three_vintages_of_fred_md(store, shared, make_stream):
    source = {"kind": "fred_md", "path": str(shared / "data/fred_md/fred_md_*.csv")}
    stream = make_stream(source, target="INDPRO", past=["PAYEMS", "VIXCLSx"])
    pull(store, stream, datetime(2025, 10, 1))
    assert pull(store, stream, datetime(2025, 10, 2)).rows == 0
    collected = collect(stream)
    assert load(store, stream, as_of="2019-10-01").frame.is_empty()
    for as_of, june_2019, last in [
        ("2019-11-01", 109.3078, datetime(2019, 9, 1)),
        ("2024-03-15", 109.3078, datetime(2019, 9, 1)),
        ("2024-04-01", 102.4893, datetime(2024, 2, 1)),
        ("2025-10-01", 102.5425, datetime(2025, 8, 1)),
    ]:
        frame = load(store, stream, as_of=as_of).frame
        assert frame.filter(pl.col(TIME) == datetime(2019, 6, 1))[TARGET].item() == june_2019
        assert frame[TIME].max() == last
        assert (frame["VIXCLSx"].count() > 0) == (last.year > 2019)
        assert_frame_equal(collected.as_of(as_of).frame, frame)


def test_two_files_of_one_vintage_are_refused(make_stream, tmp_path):
    for name in ("md_2024-03.csv", "md_2024-03 copy.csv"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="same vintage"):
        collect(make_stream({"kind": "fred_md", "path": "md_*.csv"}))


@pytest.mark.slow
def test_a_run_uses_only_the_vintage_of_its_time(shared, tmp_path):
    def forecast(files, as_of):
        folder = tmp_path / files.replace("*", "all")
        folder.mkdir(exist_ok=True)
        (folder / "robustcast.toml").write_text(
            "[streams.production]\nhorizon = 1\n"
            "columns = { time = 'sasdate', target = 'INDPRO', past = ['PAYEMS'] }\n"
            f"[[streams.production.sources]]\nkind = 'fred_md'\n"
            f"path = '{shared}/data/fred_md/fred_md_{files}.csv'"
        )
        places = ["--config", f"{folder}/robustcast.toml", "--out", f"{folder}/out.csv"]
        result = CliRunner().invoke(app, ["run", "--as-of", as_of, *places])
        assert result.exit_code == 0, result.output
        return pl.read_csv(folder / "out.csv").select("time", "forecast").row(0)

    assert forecast("*", "2019-11-01") == pytest.approx(forecast("2019-10", "2019-11-01"))
    # The next vintage rebases the index, and the trainer goes back to the start.
    assert forecast("*", "2024-04-01") == pytest.approx(forecast("2024-03", "2024-04-01"))


def fred_md(last_month, value):
    """A file that runs from January 2026, with `value` throughout."""
    rows = "".join(f"2026-{month:02}-01,{value},{value}\n" for month in range(1, last_month + 1))
    return f"sasdate,UNRATE,INDPRO\nTransform:,2,5\n{rows}".encode()


def held(store, stream, as_of=None):
    return load(store, stream, as_of=as_of).frame[TARGET].to_list()


def test_the_publishers_dated_files_are_followed_past_a_frozen_current_one(
    sqlite_store, server, make_stream
):
    files = {"current.csv": fred_md(3, 1), "2026-09-md.csv": b"<html>Not found</html>"}
    server.answer = lambda request: files.get(Path(request.path).name, (404, b"", {}))
    source = {"kind": "fred_md", "url": f"{server.url}/monthly/current.csv"}
    stream = make_stream(source, target="UNRATE")
    for today, name, content, expected in [
        (1, "other.csv", b"", [1] * 3),
        (2, "2026-07-md.csv", fred_md(6, 2), [2] * 6),
        (3, "2026-08-md.csv", fred_md(7, 3), [3] * 7),
        (4, "2026-rev-08-md.csv", fred_md(7, 4), [4] * 7),
    ]:
        files[name] = content
        pull(sqlite_store, stream, datetime(2026, 9, today))
        assert held(sqlite_store, stream) == expected
    del files["2026-08-md.csv"], files["2026-rev-08-md.csv"]
    assert pull(sqlite_store, stream, datetime(2026, 9, 5)).rows == 0
    with pytest.raises(SourceError, match="last 6 months"):
        pull(sqlite_store, stream, datetime(2027, 6, 1))


@pytest.mark.parametrize(("reach", "newest"), [(3, [4] * 8), (9, [9] * 9)])
def test_revised_and_undated_files_take_their_place_among_vintages(
    sqlite_store, make_stream, tmp_path, reach, newest
):
    for name, content in {
        "current.csv": fred_md(reach, 9),
        "2026-07-md.csv": fred_md(6, 1),
        "2026-08-md.csv": fred_md(7, 2),
        "2026-rev-08-md.csv": fred_md(7, 3),
        "2026-09-md.csv": fred_md(8, 4),
    }.items():
        (tmp_path / name).write_bytes(content)
    source = {"kind": "fred_md", "path": "*.csv"}
    stream = make_stream(source, target="UNRATE")
    pull(sqlite_store, stream, datetime(2026, 11, 2))
    seen = [held(sqlite_store, stream, f"2026-{month:02}-01") for month in range(7, 12)]
    assert seen == [[], [1] * 6, [3] * 7, [4] * 8, newest]
    for plain in (
        make_stream(source | {"vintages": False}, target="UNRATE"),
        streams("economy", tmp_path)["unemployment"],
    ):
        assert collect(plain).frame[TARGET].to_list() == newest


def test_a_presets_folder_can_be_moved(tmp_path):
    site = tmp_path / "site"
    (site / "data").mkdir(parents=True)
    (site / "data/2026-07-md.csv").write_bytes(fred_md(6, 1))
    options = ["--preset", "economy", "--data", "site/data", "--config", "site/robustcast.toml"]
    assert CliRunner().invoke(app, ["init", *options]).exit_code == 0
    config = load_config(site.rename(tmp_path / "mounted") / "robustcast.toml")
    assert collect(config.streams["unemployment"]).frame.height == 6
