import json
import re
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
import tomlkit
from typer.testing import CliRunner

from rigs.shops import COLUMNS, export, sales, stream_settings
from robustcast_services import cycle
from robustcast_services.cli.app import app

SALES = sales(days=40)


def call(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def ask(*arguments, exit_code=0):
    return json.loads(call(*arguments, "--json", exit_code=exit_code).stdout)


def configure(**streams):
    Path("robustcast.toml").write_text(tomlkit.dumps({"streams": streams}))


def dump():
    with closing(sqlite3.connect("robustcast.db")) as connection:
        return list(connection.iterdump())


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configure(shops=stream_settings())
    export(SALES, 30).write_csv("sales.csv")


@pytest.mark.slow
def test_the_bike_file_as_published_gives_a_day_of_plausible_forecasts(shared):
    Path("robustcast.toml").unlink()
    path = shared / "data/bike/hour.csv"
    known = "temp,atemp,hum,windspeed,weathersit,workingday,holiday"
    call("init", path, "--time=dteday,hr", "--target=cnt", f"--known={known}", "--horizon=24")
    call("run", "--as-of=2011-06-01", "--out=forecast.csv")
    forecast = pl.read_csv("forecast.csv", try_parse_dates=True)
    assert forecast["time"].to_list() == [datetime(2011, 6, 1, hour) for hour in range(24)]
    actual = pl.read_csv(path).filter(dteday="2011-06-01")["cnt"]
    assert (forecast["forecast"] - actual).abs().mean() < 0.3 * actual.mean()
    assert (forecast["lo_95"] < forecast["hi_95"]).all()


def test_run_writes_the_forecast_also_when_nothing_is_new():
    first = ask("run", "--out=first.csv")["streams"]["shops"]
    second = ask("run", "--out=second.csv")["streams"]["shops"]
    assert (first["jobs"]["ingest"]["rows"], second["jobs"]["ingest"]["rows"]) == (66, 0)
    assert first["forecast"] == second["forecast"]
    assert Path("first.csv").read_text() == Path("second.csv").read_text()
    assert "2024-02-02" in call("run").stdout


def test_a_bad_source_exits_2_stores_nothing_of_it_and_is_an_incident():
    def results():
        return [line for line in dump() if re.match('INSERT INTO "(obs|forecast|model)', line)]

    call("run")
    before, newer = results(), export(SALES, 31)
    for text, words in [
        (newer.drop("price").write_csv(), "price"),
        (newer.write_csv() + "2024-02-20,000,many,10,300\n", "many"),
        (newer.rename({"day": "when"}).write_csv(), "columns.time"),
        ("", "empty"),
        (None, "sales.csv"),
    ]:
        Path("sales.csv").unlink() if text is None else Path("sales.csv").write_text(text)
        assert words in call("run", exit_code=2).stderr
        state = ask("status")["streams"]["shops"]
        assert state["jobs"]["ingest"]["last"]["status"] == "failed"
        [incident] = state["open_incidents"]
        assert (incident["kind"], words in incident["message"]) == ("job_failed", True)
    assert results() == before != []
    newer.write_csv("sales.csv")
    assert ask("run")["streams"]["shops"]["open_incidents"] == []


def test_a_bad_option_exits_2_and_leaves_the_store_as_it_was():
    call("run")
    before, newer = dump(), export(SALES, 31)
    newer.write_csv("sales.csv")
    for arguments, words in [
        (["--as-of=soon"], "soon"),
        (["--stream=nope"], "shops"),
        (["--out=sales.csv"], "elsewhere"),
        (["--out=robustcast.db"], ".csv"),
        (["--as-of=2024-01-20", "--only=forecast"], "--only refit"),
    ]:
        assert words in call("run", *arguments, exit_code=2).stderr
    configure(shops=stream_settings(horizn=3))
    assert "streams.shops.horizn" in call("run", exit_code=2).stderr
    assert dump() == before


def test_as_of_before_the_data_says_so():
    assert "No target is known before 2020" in call("run", "--as-of=2020-01-01", exit_code=2).stderr


def test_a_failing_stream_does_not_stop_the_others_and_each_keeps_its_zone():
    configure(
        broken=stream_settings(sources=[{"path": "gone.csv"}]),
        shops=stream_settings(),
        zoned=stream_settings(columns=COLUMNS | {"timezone": "Asia/Tokyo"}),
    )
    assert "gone.csv" in call("run", "--out=all.csv", exit_code=2).stderr
    origins = dict(pl.read_csv("all.csv").select("stream", "origin").unique().rows())
    assert origins == {"shops": "2024-01-31T00:00:00", "zoned": "2024-01-31T00:00:00+09:00"}


def test_a_failure_outside_exits_1_is_an_incident_and_still_forecasts(monkeypatch):
    def unreachable(*arguments):
        raise ConnectionError("the share is down")

    call("run")
    with monkeypatch.context() as patch:
        patch.setattr(cycle, "ingest", unreachable)
        report = ask("run", exit_code=1)["streams"]["shops"]
    assert report["forecast"]["row_count"] == 6
    assert [incident["kind"] for incident in report["open_incidents"]] == ["job_failed"]
    assert "ingest failed: the share is down" in call("status").stdout
    assert ask("run")["streams"]["shops"]["open_incidents"] == []


def test_status_models_and_rollback_tell_one_story():
    assert ask("status")["streams"]["shops"]["model"] is None
    assert "no model yet" in call("rollback", exit_code=2).stderr
    call("run")
    assert "no earlier version" in call("rollback", exit_code=2).stderr
    export(SALES, 31).write_csv("sales.csv")
    call("run")
    assert "no version 9" in call("rollback", 9, exit_code=2).stderr
    call("rollback")
    assert [(m["version"], m["pinned"]) for m in ask("models")] == [(2, False), (1, True)]
    state = ask("status")["streams"]["shops"]
    assert state["forecast"]["model_version"] == 1
    assert state["forecast"]["origin"] == "2024-02-01T00:00:00"
    assert state["model"]["pinned"]
    assert ask("status")["store"]["bytes"] == Path("robustcast.db").stat().st_size
    for words in ("robustcast.db holds", "version 1 (pinned)"):
        assert words in call("status").stdout
    call("rollback", "--release")
    call("run")
    assert [model["live"] for model in ask("models")] == [True, False]
    assert "promoted" in call("models").stdout


def test_status_names_a_watched_column():
    assert "Watched" not in call("status").stdout
    configure(shops=stream_settings(columns={"time": "day", "target": "sold", "watch": "[red]y"}))
    assert "Watched     [red]y: invariance and incidents" in call("status").stdout
    assert ask("status")["streams"]["shops"]["watch"] == "[red]y"


def test_status_and_help_import_nothing_heavy():
    call("run")
    code = (
        "import sys; from robustcast_services.cli.app import app\n"
        "for word in ('--help', 'status'): app([word], standalone_mode=False)\n"
        "assert not {'alembic', 'numpy', 'polars', 'httpx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_name_that_the_output_cannot_hold_is_escaped(monkeypatch):
    configure(**{"Zoë 1": stream_settings()})
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    code = "from robustcast_services.cli.app import app; app(['status'])"
    assert b"Zo\\xeb" in subprocess.check_output([sys.executable, "-c", code])


def test_a_store_that_is_no_database_is_a_message():
    Path("robustcast.db").write_text("day,sold\n" * 100)
    assert "not a database" in call("status", exit_code=1).stderr


def test_serve_refuses_a_port_in_use(monkeypatch):
    monkeypatch.setattr("robustcast_services.logs.configure_logs", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in call("serve", "--port", taken.getsockname()[1], exit_code=2).stderr


def test_the_demo_pages_for_the_break_and_for_nothing_else(monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTCAST_STORE", "sqlite:///production.db")
    printed = call("demo").stdout
    assert "Simulated" in printed
    assert printed.count("PAGED") == 1
    page = printed.partition("invariance_rejected  PAGED")[2]
    assert "Midvale" in page
    assert "traffic" in page
    assert not list(tmp_path.glob("*.db"))
