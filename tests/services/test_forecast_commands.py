import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from html.parser import HTMLParser
from pathlib import Path

import polars as pl
import pytest
import tomlkit
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from rigs.shops import COLUMNS, HORIZON, TABLE, day, export, sales, stream_settings
from robustcast_services.cli.app import app
from robustcast_services.config import load_config
from robustcast_services.ingestor.ingest import ingest, push
from robustcast_services.store import observations
from robustcast_services.store.database import Store

SALES = sales(days=60)
FLAGS = [f"--{role}={name}" for role, name in {**COLUMNS, "horizon": HORIZON}.items()]
FORECAST = ["forecast", "sales.csv", *FLAGS]
BACKTEST = ["backtest", "sales.csv", *FLAGS, "--start", "2024-02-10"]


def call(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def ask(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def configure(**streams):
    Path("robustcast.toml").write_text(tomlkit.dumps({"streams": streams}))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(SALES, 55).write_csv("sales.csv")


def test_forecast_writes_what_the_service_does():
    configure(shops=stream_settings())
    call("run", "--out", "service.csv")
    call(*FORECAST, "--out", "file.csv")
    assert pl.read_csv("file.csv").columns == TABLE
    assert_frame_equal(pl.read_csv("file.csv"), pl.read_csv("service.csv"))


def test_future_values_may_be_in_a_file_of_their_own():
    together = ask(*FORECAST)["forecast"]
    SALES.filter(pl.col("day") < day(55)).write_csv("sales.csv")
    SALES.select("day", "shop", "price").write_csv("prices.csv")
    assert ask(*FORECAST, "--future", "prices.csv")["forecast"] == together
    without = call(*FORECAST)
    assert ask(*FORECAST)["forecast"] != together
    assert "--future" in without.stderr


def test_forecast_is_readable_and_explains_itself():
    printed = call(*FORECAST, "--gamma", 3, "--explain").stdout
    for words in ("3 daily steps from 2024-02-25", "2024-02-27", "Gamma is 3", "+ price"):
        assert words in printed


def test_forecast_leaves_the_heavy_libraries_alone():
    script = (
        "import sys; from robustcast_services.cli.app import app;"
        f"app({[*FORECAST, '--out', 'out.csv']}, standalone_mode=False); print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "numba" in run.stdout.split()
    heavy = {"sklearn", "scipy.stats", "river", "sqlalchemy", "matplotlib", "pandas"}
    assert not heavy & set(run.stdout.split())


def test_backtest_json_agrees_with_its_table():
    figures = ask(*BACKTEST, "--step", 2, "--out", "out.parquet")
    rows = pl.read_parquet("out.parquet")
    assert rows.columns == [*TABLE[:-1], "actual", "median"]
    assert rows["origin"].unique().sort().to_list() == [day(n) for n in range(40, 55, 2)]
    assert figures["mae"] == pytest.approx((rows["actual"] - rows["median"]).abs().mean())
    assert list(figures["block_risk"]) == ["0.5", "0.9", "0.95", "0.99"]
    assert list(figures["coverage"]) == ["80", "95"]
    assert figures["baselines"]["seasonal_naive"]["rmse"] > figures["rmse"]
    assert figures["alerts"] == []
    assert ask(*BACKTEST, "--no-alerts")["alerts"] is None


def test_backtest_is_readable():
    result = call(*BACKTEST, "--explain")
    for words in ("5 origins", "seasonal naive", "in 80%", "001", "no alert"):
        assert words in result.stdout
    assert "flatter" in result.stderr
    for gamma, shown in ((1, 0), (100, 4)):
        tables = call(*BACKTEST, "--no-alerts", "--gamma", gamma).stdout.partition("RMSE  ")[2]
        assert " ".join(tables.split()).count("gamma = 1") == shown


@pytest.mark.slow
def test_with_no_data_it_tests_the_configured_streams():
    late = stream_settings(model={"delays": {"sold": 1}, "window": 40})
    configure(shops=stream_settings(), late=late)
    streams = ask("backtest", "--start", "2024-02-10", "--out", "out.csv")["streams"]
    assert streams["shops"]["mae"] == pytest.approx(ask(*BACKTEST)["mae"])
    by_flags = ask(*BACKTEST, "--delay", "sold=1", "--window", 40)
    assert streams["late"]["mae"] == pytest.approx(by_flags["mae"])
    assert set(pl.read_csv("out.csv")["stream"]) == {"shops", "late"}
    changes = "--stream", "late", "--gamma", 7, "--half-life", 30, "--horizon", 1
    tried = ask("backtest", "--start", "2024-02-10", *changes)
    assert (tried["model"]["gamma"], tried["horizon"]) == (7, 1)
    assert not Path("robustcast.db").exists()


def test_a_configured_backtest_has_pushed_rows_and_leaves_the_store_alone():
    at_once = ask(*BACKTEST)
    configure(shops=stream_settings())
    config, rows = load_config(), export(SALES, 55)
    stream = config.streams["shops"]
    rows.filter(pl.col("day") < day(30)).write_csv("sales.csv")
    pushed = rows.filter(pl.col("day").is_between(day(30), day(49)))
    with Store(config.store) as store:
        ingest(store, stream, datetime.now(UTC))
        push(store, stream, pushed.write_csv().encode(), "text/csv", datetime.now(UTC))
        # The store has not seen the file's last rows.
        rows.join(pushed, "day", "anti").write_csv("sales.csv")
        tested = ask("backtest", "--start", "2024-02-10")
        with store.read() as connection:
            assert observations.describe(connection, "shops").rows == 100
    assert (tested["rows"], tested["mae"]) == (at_once["rows"], pytest.approx(at_once["mae"]))


def test_the_report_needs_nothing_else_and_names_stay_text():
    name = '"><script>alert(1)</script> $\\x$ 店'
    export(SALES, 55).with_columns(pl.col("shop").replace("000", name)).write_csv("sales.csv")
    call(*BACKTEST, "--report", "report.html")
    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    page.handle_data = texts.append
    page.feed(Path("report.html").read_text("utf-8"))
    assert name in texts
    assert not {"script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 5
    assert all(source.startswith("data:image/svg+xml") for source in sources)


@pytest.mark.slow
def test_the_bike_preset_beats_seasonal_naive_and_records_the_hurricane(shared):
    call("init", "--preset", "bike", "--data", shared / "data/bike/hour.csv")
    figures = ask("backtest", "--start", "2012-01-01")
    assert (figures["origins"], figures["rows"]) == (366, 8734)
    assert figures["mae"] < 35
    assert figures["baselines"]["seasonal_naive"]["mae"] == pytest.approx(61, abs=1)
    assert {"2012-10-29", "2012-10-30"} & {alert["opened"][:10] for alert in figures["alerts"]}
    keys = {"kind", "series", "opened", "closed", "variables", "pages"}
    assert all(keys <= alert.keys() for alert in figures["alerts"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FORECAST, "--out", "sales.csv"], "among the data"),
        ([*FORECAST, "--out", "out.txt"], ".csv, .xlsx or .parquet"),
        ([*FORECAST, "--target", "sale"], "sale"),
        ([*FORECAST, "--future", "absent.csv"], "absent.csv"),
        ([*FORECAST, "--delay", "sold"], "--delay sales=2"),
        ([*FORECAST, "--delay", "sold=soon"], "0 periods or more"),
        ([*FORECAST, "--delay", "price=1"], "price"),
        ([*FORECAST, "--method", "magic"], "magic"),
        ([*FORECAST, "--country", "Narnia"], "Narnia"),
        ([*FORECAST, "--event", "sale=someday"], "someday"),
        ([*FORECAST, "--exclude", "2024-02-02..2024-02-01"], "before it starts"),
        ([*FORECAST, "--horizon", 10**9], "horizon"),
        ([*BACKTEST, "--out", "sales.csv"], "among the data"),
        ([*BACKTEST, "--report", "sales.csv"], ".html"),
        ([*BACKTEST, "--start", "2030-01-01"], "nothing to test on"),
        ([*BACKTEST, "--stream", "shops"], "--stream"),
        (["backtest", "sales.csv", "--start", "2024-02-10"], "--time, --target and --horizon"),
        (["backtest", "--start", "2024-02-10"], "robustcast init"),
        (["backtest", *FLAGS, "--start", "2024-02-10"], "Name the data"),
    ],
)
def test_bad_input_exits_2_and_touches_nothing(arguments, message):
    before = Path("sales.csv").read_bytes()
    result = call(*arguments, exit_code=2)
    assert message in result.stderr
    assert not result.stdout
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


@pytest.mark.parametrize(
    ("source", "inside", "outside"),
    [
        ("exports", "exports/forecast.csv", "exports/out/forecast.csv"),
        ("exports/*.csv", "exports/forecast.csv", "exports/forecast.parquet"),
        ("exports/**/*.csv", "exports/forecast.csv", "forecast.csv"),
        ("exports/**/*.csv", "exports/a/b/forecast.csv", "other/exports/forecast.csv"),
    ],
)
@pytest.mark.slow(keep=1)
def test_no_output_goes_where_the_next_run_would_read_it(source, inside, outside):
    Path("exports").mkdir()
    Path("sales.csv").rename("exports/sales.csv")
    configure(shops=stream_settings() | {"sources": [{"path": source}]})
    for command in (["run"], ["forecast", source, *FLAGS]):
        assert "is among the" in call(*command, "--out", inside, exit_code=2).stderr
        call(*command, "--out", outside)
    assert not Path(inside).exists()


def test_files_are_written_though_nobody_reads_the_summary():
    reading, writing = os.pipe()
    os.close(reading)
    program = "from robustcast_services.cli.app import main; main()"
    command = [sys.executable, "-c", program, *BACKTEST, "--no-alerts", "--out=out.parquet"]
    subprocess.run(command, stdout=writing, stderr=writing, check=False)
    os.close(writing)
    assert pl.read_parquet("out.parquet").height


def test_an_unknown_split_is_refused_before_the_work_with_its_own_remedy():
    def refusal(*arguments):
        done = call(*arguments, exit_code=2)
        assert not done.stdout
        return " ".join(done.stderr.split())

    said = refusal(*BACKTEST, "--by", "nope")
    assert "--by cannot split by 'nope': the data has no such column. Use series, step" in said
    assert "'visits'" in said and "keep" not in said
    assert "Did you mean 'weekday'?" in refusal(*BACKTEST, "--by", "wekday")
    assert "needs a hierarchy" in refusal(*BACKTEST, "--by", "level")
    assert "(--keep)" in refusal(*BACKTEST, "--keep", "nope", "--by", "nope")
    configure(shops=stream_settings())
    said = refusal("backtest", "--start", "2024-02-10", "--by", "nope")
    assert "the stream 'shops' has no such column" in said and "[streams.shops.columns]" in said


@pytest.mark.parametrize("command", [FORECAST, BACKTEST])
def test_bounds_that_the_history_passes_get_a_note(command):
    def notes(bounds):
        return [note for note in ask(*command, "--bounds", bounds)["notes"] if "bound" in note]

    highest = pl.read_csv("sales.csv", schema_overrides={"shop": pl.String}).drop_nulls("sold")
    shop, most = highest.sort("sold").select("shop", "sold").row(-1)
    assert notes(f"0,{most}") == []
    (note,) = notes(f",{most - 0.01:.2f}")
    assert note.startswith(
        f"{shop}: the history has targets above the upper bound of {most - 0.01:.2f},"
    )
    assert notes("90,")[0].startswith("000 and 001: the history has targets below the lower bound")
