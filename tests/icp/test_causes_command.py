import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from robustcast.estimators.causes import icp
from robustcast_services.cli.app import app
from simulations.causes import two_causes


@pytest.fixture
def frame():
    x, y, env = two_causes(np.random.default_rng(1), 300, 3, 3)
    return pd.DataFrame(x, columns=["rain", "[b]heat $^$", "price"]).assign(crop=y, site=env + 1)


@pytest.fixture
def run(tmp_path):
    def invoke(frame, *options, **saving):
        frame.to_csv(tmp_path / "data.csv", **{"index": False} | saving)
        roles = ["--target", "crop", "--env", "site"]
        return CliRunner().invoke(app, ["causes", str(tmp_path / "data.csv"), *roles, *options])

    return invoke


def p_values(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["p_values"]


def test_json_is_the_librarys_answer(run, frame):
    answer = json.loads(run(frame, "--json", "--test", "ranks", "--alpha", "0.01").stdout)
    found = icp(frame.iloc[:, :3], frame["crop"], frame["site"], 0.01, "ranks")
    assert (answer["causes"], answer["undecided"]) == (["rain", "[b]heat $^$"], [])
    assert (answer["rejected"], answer["n_accepted"]) == (False, found.n_accepted)
    assert answer["p_values"] == pytest.approx(found.p_values)
    assert answer["intervals"]["rain"] == pytest.approx(found.intervals["rain"])


def test_the_summary_and_plot_keep_names_as_text(run, frame, tmp_path):
    result = run(frame.assign(fixed=1), "--plot", str(tmp_path / "plot.svg"))
    assert result.stdout.startswith("Causes at alpha 0.05: rain, [b]heat $^$.\n")
    assert "[b]heat $^$" in (tmp_path / "plot.svg").read_text()


def test_a_rejected_model_is_an_answer(run, frame, tmp_path):
    frame["crop"] *= frame["site"] ** 2
    result = run(frame, "--plot", str(tmp_path / "plot.png"))
    assert (result.exit_code, result.stdout[:22]) == (0, "Every set was rejected")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_search_has_a_summary(run):
    x, y, env = two_causes(np.random.default_rng(0), 300, 3, 25)
    result = run(pd.DataFrame(x).add_prefix("x").assign(crop=y, site=env))
    assert "x0, x1." in result.stdout
    assert "searched, not listed" in result.stdout


def test_a_numeric_environment_is_split(run, frame):
    measured = frame.assign(site=np.arange(900) / 100)
    halves = frame.assign(site=np.repeat(["near", "remote"], 450))
    assert p_values(run(measured, "--json")) == p_values(run(halves, "--json"))
    assert p_values(run(measured, "--json", "--cuts", "3,6")) == p_values(run(frame, "--json"))


def test_files_as_people_save_them(run, frame):
    clean = pytest.approx(p_values(run(frame, "--json")))
    assert p_values(run(frame, "--json", index=True)) == clean
    assert p_values(run(frame.set_axis(np.arange(900) ** 2), "--json", index=True)) == clean
    added_to = frame.set_axis([*range(700), *range(90_000, 10_000, -400)])
    assert p_values(run(added_to, "--json", index=True)) == clean
    assert p_values(run(frame, "--json", sep=";", decimal=",", encoding="utf-8-sig")) == clean
    dated = frame.assign(
        day=pd.date_range("2020", periods=900), row=np.arange(900) % 300, none=None
    )
    assert p_values(run(dated, "--json")) == clean


def test_an_hour_column_is_not_taken_for_row_numbers(run, frame):
    assert "hour" in p_values(run(frame.assign(hour=np.arange(900) % 24), "--json"))


def test_incomplete_rows_are_left_out_and_counted(run, frame):
    expected = p_values(run(frame.drop([3, 500]), "--json"))
    frame.loc[3, "rain"], frame.loc[500, "crop"] = np.nan, -9999
    result = run(frame, "--json", "--missing", "-9999")
    assert p_values(result) == expected
    assert "Left out 2 of 900 rows" in result.stderr


def test_choosing_columns(run, frame):
    frame["kind"] = np.arange(900) % 3
    options = "--json", "--ignore", "price", "--always", "Rain", "--categorical", "kind"
    answer = json.loads(run(frame, *options).stdout)
    assert list(answer["p_values"]) == ["[b]heat $^$", "kind"]
    assert list(answer["intervals"]) == ["rain", "[b]heat $^$", "kind=1", "kind=2"]
    assert list(p_values(run(frame, "--json", "--use", "rain"))) == ["rain"]


def test_one_file_for_each_environment(run, frame, tmp_path):
    for site, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(tmp_path / f"site{site}.csv", index=False)
    command = ["causes", str(tmp_path / "site*.csv"), "--target", "crop", "--env", "file", "--json"]
    assert p_values(CliRunner().invoke(app, command)) == p_values(run(frame, "--json"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "crops"], "Did you mean 'crop'?"),
        (["--target", "site"], "two roles"),
        (["--test", "t"], "no test 't'"),
        (["--alpha", "0"], "between 0 and 1"),
        (["--cuts", "low"], "give numbers"),
        (["--cuts", "9"], "environment empty"),
        (["--plot", "plot.txt"], ".png"),
    ],
)
def test_bad_options_exit_2(run, frame, options, message):
    result = run(frame, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_failure_to_find_anything_is_no_effect_of_zero(run):
    """The sites move nothing in the crop, but they shift a gauge of it."""
    random, site = np.random.default_rng(0), np.repeat([1, 2], 400)
    crop = random.normal(size=800)
    gauge = crop + 0.5 * random.normal(size=800) + 0.6 * site
    frame = pd.DataFrame({"crop": crop, "gauge": gauge, "site": site})
    printed = run(frame).stdout
    assert "the data cannot tell, or the assumptions fail" in printed
    assert "cannot tell" in printed.splitlines()[-3]
    assert json.loads(run(frame, "--json").stdout)["intervals"] == {"gauge": [None, None]}
