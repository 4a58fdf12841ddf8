import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from robustcast.tables.read import read_table
from robustcast_services.cli.app import app
from robustcast_services.cli.options import split_names
from robustcast_services.config import load_config
from robustcast_services.ingestor.ingest import collect

CONFIG = Path("robustcast.toml")


def init(*arguments):
    return CliRunner().invoke(app, ["init", *arguments])


@pytest.fixture(autouse=True)
def sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=60).delete([30, 31]).strftime("%d/%m/%Y")
    frame = pd.MultiIndex.from_product([days, ["007", "NA"]], names=["Day", "Shop"]).to_frame()
    frame["temp"] = random.normal(10, 3, len(frame)).round(1)
    frame.iloc[5, 2] = -9999
    frame["sky"] = random.choice(["sun", "rain"], len(frame))
    frame["web"], frame["till"] = random.integers(5, 90, (2, len(frame)))
    frame["Sold"] = frame["web"] + frame["till"]
    pd.concat([frame, frame.head(1)]).to_csv("sales.csv", index=False)
    return frame


def test_a_bare_file_is_drafted_and_described():
    result = init("sales.csv")
    assert result.exit_code == 0
    for finding in (
        "Guessed: --time Day --target Sold --series Shop --horizon 14",
        "116 values in 2 daily series",
        "No row for 4 periods",
        "Merged 1 row",
        "-9999 in 'temp'",
        "'web' appears to leak",
        "'till' appears to leak",
        "Not used: 'temp' and 'sky'.",
    ):
        assert finding in result.output
    columns = {"time": ["Day"], "target": "Sold", "series": ["Shop"], "dayfirst": True}
    sources = [{"kind": "file", "path": "sales.csv"}]
    written = tomllib.loads(CONFIG.read_text())["streams"]
    assert written == {"sold": {"horizon": 14, "columns": columns, "sources": sources}}


def test_a_column_that_all_series_share_is_not_guessed_as_the_target(sales):
    sales.assign(rain=np.arange(len(sales)) // 2 / 10).to_csv("sales.csv", index=False)
    assert "--target Sold --series Shop" in init("sales.csv").output


def test_options_reach_the_configuration():
    options = "--time Day --target Sold --series Shop --known temp,sky --known web --horizon 3"
    result = init("sales.csv", *options.split(), "--missing", "-9999", "-c", "etc/a.toml")
    assert "Move it from --known to --past" in result.output
    assert "Guessed" not in result.output
    assert "-9999" not in result.output
    stream = load_config(Path("etc/a.toml")).streams["sold"]
    assert (stream.horizon, stream.columns.known) == (3, ("temp", "sky", "web"))
    assert stream.columns.categorical == ("sky",)
    assert collect(stream).frame["temp"].null_count() == 1


@pytest.mark.parametrize("split", ["shop", "month"])
def test_the_service_names_series_as_init_did(sales, split):
    one = sales[sales["Shop"] == "007"]
    pieces = (one, sales[sales["Shop"] == "NA"]) if split == "shop" else (one[:30], one[30:])
    for name, piece in zip(("a-first.csv", "a-second.csv"), pieces, strict=True):
        piece[["Day", "Sold"]].to_csv(name, index=False)
    assert init("a-*.csv").exit_code == 0
    stream = load_config().streams["sold"]
    assert collect(stream).frame.equals(read_table("a-*.csv", stream.columns).frame)


@pytest.mark.parametrize("clock", ["%H.%M.%S", "%H.%M", "%I:%M %p", "%H:%M"])
def test_a_clock_column_joins_the_date(clock):
    times = pd.date_range("2024-03-12", periods=150, freq="30min")
    frame = pd.DataFrame({"Date": times.strftime("%d.%m.%y"), "Time": times.strftime(clock)})
    frame.assign(kW=np.arange(150) / 4).to_csv("meter.csv", sep=";", decimal=",", index=False)
    output = init("meter.csv").output
    assert "--time Date,Time --target kW --horizon 48" in output
    assert "150 values in 1 half-hourly series, from 2024-03-12 00:00" in output


def test_another_configuration_is_never_replaced_unasked():
    init("sales.csv")
    edited = CONFIG.read_text() + "# mine\n"
    CONFIG.write_text(edited)
    assert init("sales.csv").exit_code == 0
    refused = init("sales.csv", "--horizon", "2")
    assert (refused.exit_code, CONFIG.read_text()) == (2, edited)
    assert "--force" in refused.output
    assert init("sales.csv", "--horizon", "2", "--force").exit_code == 0
    assert load_config().streams["sold"].horizon == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sales.csv --time Day --target Sould", "Did you mean 'Sold'?"),
        ("sales.csv --time Day --target sky", "line 2, column 'sky'"),
        ("sales.csv --time Day --target Sold", "add it to --series"),
        ("sales.csv --repeats newest", "Use one of"),
        ("empty.csv", "is empty"),
        ("absent.csv", "Check the path"),
        ("", "--preset"),
        ("--preset nothing", "bike"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(arguments, message):
    Path("empty.csv").touch()
    result = init(*arguments.split())
    assert result.exit_code == 2
    assert message in result.output
    assert not CONFIG.exists()


@pytest.mark.parametrize(
    ("preset", "folder"), [("bike", "bike"), ("air", "pm25_five_cities"), ("economy", "fred_md")]
)
def test_presets_write_a_usable_configuration(shared, preset, folder):
    assert (
        init(
            "--preset", preset, "--data", str(shared / "data" / folder), "--horizon", "2"
        ).exit_code
        == 0
    )
    assert {stream.horizon for stream in load_config().streams.values()} == {2}


def test_names_with_commas_go_in_quotes():
    assert split_names(['a, "b, c"', "d"]) == ("a", "b, c", "d")
