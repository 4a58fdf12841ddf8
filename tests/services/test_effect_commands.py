"""`effects`, `stress` and `--sign`, on a file and on a stream."""

from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from rigs.shops import day, export, sales
from robustcast import Forecaster
from robustcast_services.cli.app import app
from tests.services.test_commands import ask, call

COLUMNS = {"time": "day", "target": "sold", "series": "shop", "known": "price"}
DATA = ["sales.csv", "--horizon", "3", *(f"--{role}={name}" for role, name in COLUMNS.items())]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales().write_csv("sales.csv")


def test_a_file_and_a_stream_give_the_librarys_tables():
    model = Forecaster(**COLUMNS, horizon=3).fit("sales.csv")
    call("init", *DATA)
    call("run")
    for command, expected in (("effects", model.effects()), ("stress", model.stress())):
        for source in (DATA, []):
            rows = ask(command, *source)[command]
            assert rows == [pytest.approx(row) for row in expected.to_dicts()]
    assert [row["series"] for row in ask("effects", "--only", "001")["effects"]] == ["001"]


def test_effects_are_printed_written_and_drawn():
    printed = call("effects", *DATA, "--out", "effects.csv", "--plot", "curves.svg").stdout
    assert "icp" in printed and "label" not in printed
    assert pl.read_csv("effects.csv")["effect"].to_list() == pytest.approx([-6, -6], rel=0.1)
    assert "price" in Path("curves.svg").read_text()


def test_a_sign_holds_against_the_data():
    assert all(row["effect"] >= 0 for row in ask("effects", *DATA, "--sign=price=+")["effects"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["effects", *DATA[:-1]], "no covariates"),
        (["effects", *DATA, "--only", "009"], "no series '009'"),
        (["effects", *DATA, "--sign", "price=down"], "'down'"),
        (["effects", *DATA, "--sign", "prize=-"], "'prize'"),
        (["effects", *DATA, "--out", "sales.csv"], "among the data"),
        (["effects", "--known", "price"], "describe a file"),
        (["stress", *DATA, "--shifts", "1,-4"], "from 0 to"),
        (["stress", "sales.csv"], "--time and --target"),
    ],
)
def test_bad_options_are_refused(words, cause):
    done = CliRunner().invoke(app, words)
    assert done.exit_code == 2 and cause in done.stderr


def test_an_effect_that_an_open_incident_names_is_not_called_invariant():
    steeper = -6 * (pl.col("price") - 10) * (pl.col("day") >= day(190)) * (pl.col("shop") == "000")
    export(sales(210).with_columns(pl.col("sold") + steeper), 204).write_csv("sales.csv")
    call("init", *DATA)
    call("run")
    assert "price" in call("alerts").stdout
    assert [row["invariant"] for row in ask("effects")["effects"]] == [False, True]
