"""What a notebook reaches for first: usual names, plots, scikit-learn, and readable results."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import robustcast as rc
from robustcast._utils.errors import InputError

DAYS = pl.date_range(date(2024, 1, 1), date(2024, 5, 19), eager=True)
HORIZON, CUT, START = 7, date(2024, 5, 13), date(2024, 4, 29)
NAMED = {"time": "ds", "target": "y", "series": "unique_id"}


def shops(ids=(7, 30)):
    random, frames = np.random.default_rng(0), []
    for size, name in enumerate(ids, 1):
        price, noise = random.normal(size=(2, len(DAYS)))
        sold = 100 * size + 20 * (DAYS.dt.weekday() == 6).to_numpy() - 6 * price + noise
        frames.append(pl.DataFrame({"unique_id": name, "ds": DAYS, "y": sold, "price": price}))
    return pl.concat(frames)


def before(frame, day=CUT):
    return frame.filter(pl.col("ds") < day)


@pytest.fixture(scope="module")
def model():
    return rc.Forecaster(horizon=HORIZON, known="price").fit(before(shops()))


@pytest.fixture(scope="module")
def plan():
    return shops().filter(pl.col("ds") >= CUT).drop("y")


@pytest.fixture(scope="module")
def result(model):
    return model.backtest(start=START)


def test_the_usual_names_need_no_naming_and_results_merge_back(model, plan, result, tmp_path):
    made = model.predict(plan)
    named = rc.Forecaster(horizon=HORIZON, known="price", **NAMED).fit(before(shops()))
    expected = named.predict(plan).rename({"series": "unique_id", "time": "ds"})
    assert expected.schema["unique_id"] == pl.String
    assert_frame_equal(made, expected.cast({"unique_id": made.schema["unique_id"], "ds": pl.Date}))
    for frame in (made, model.shares(plan), model.past_forecasts(), result.forecasts):
        assert frame.join(shops(), ["unique_id", "ds"]).height == frame.height > 0
    both = result.forecasts.join(shops(), ["unique_id", "ds"])
    assert both["y"].equals(both["y_right"])
    for frame in (model.weights(), result.by_series, result.scorecard("unique_id")):
        assert set(frame["unique_id"]) == {7, 30}
    model.save(tmp_path / "model")
    assert_frame_equal(rc.Forecaster.load(tmp_path / "model").predict(plan), made)
    rc.write_report({"shops": result}, tmp_path / "report.html")


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series([7, 30], dtype="int16"),
        pd.Series([7.0, 30.5]),
        pd.Series([7, 30], dtype="category"),
        pd.Series(["007", "b  c "]),
    ],
    ids=["integers", "floats", "categories", "padded"],
)
def test_pandas_keeps_the_types_of_its_ids_and_times(ids, tmp_path):
    months = pd.DataFrame({"ds": pd.period_range("2020-01", periods=16, freq="M")})
    frame = ids.to_frame("unique_id").merge(months, how="cross").assign(y=np.arange(32.0))
    rc.Forecaster(horizon=2).fit(frame[frame["ds"] < "2021-03"]).save(tmp_path / "model")
    made = rc.Forecaster.load(tmp_path / "model").predict()
    assert len(made.merge(frame, on=["unique_id", "ds"])) == 4
    assert made["unique_id"].dtype == ids.dtype


def test_one_series_needs_no_id_and_totals_make_ids_text(tmp_path):
    short = shops().filter(pl.col("ds") < date(2024, 1, 20))
    short.filter(unique_id=7).drop("unique_id").write_csv(tmp_path / "one.csv")
    assert rc.Forecaster(horizon=2).fit(tmp_path / "one.csv").predict()["ds"].n_unique() == 2
    grouped = rc.Forecaster(horizon=2, hierarchy="area").fit(short.with_columns(area=pl.lit("a")))
    assert set(grouped.predict()["unique_id"]) == {"7", "30", "a / total", "total"}
    assert grouped.plot("total").axes[0].lines[1].get_ydata()[-3] == pytest.approx(
        short.filter(ds=date(2024, 1, 19))["y"].sum()
    )


def test_a_shorter_horizon_is_the_start_of_the_forecast_and_needs_no_more_plan(model, plan):
    short = before(plan, date(2024, 5, 16))
    expected = model.predict(plan).filter(pl.col("step") <= 3)
    assert_frame_equal(model.predict(short, horizon=3), expected)
    assert not any("no future value" in note for note in model.notes)
    both = model.predict(short, horizon=3, scenarios={"sale": short.with_columns(price=-1.0)})
    assert both.height == 2 * expected.height
    with pytest.raises(InputError, match="7 was learnt"):
        model.predict(horizon=8)


def test_past_forecasts_are_those_of_a_backtest_s_first_step(model):
    columns = ["unique_id", "ds", "forecast", "lo_80", "hi_95", "y"]
    firsts = model.backtest(start=START, step=1).forecasts.filter(step=1)
    assert_frame_equal(model.past_forecasts(START)[columns], firsts[columns])


def test_a_clone_has_the_keywords_and_no_fit(model):
    copy = clone(model).set_params(horizon=3)
    assert copy.get_params() == model.get_params() | {"horizon": 3}
    assert repr(copy) == "<Forecaster of 'y', 3 periods ahead, not fitted>"
    assert repr(model).endswith("fitted to 2 daily series up to 2024-05-12>")


def test_plots_draw_the_numbers_of_the_tables(model, plan, result):
    def drawn(axes):
        lines = {line.get_label(): np.asarray(line.get_ydata()) for line in axes.lines}
        return {name: values[np.isfinite(values)].tolist() for name, values in lines.items()}

    sold = before(shops()).filter(unique_id=7)["y"]
    [axes] = model.plot(7, future=plan, history=10).axes
    made = model.predict(plan).filter(unique_id=7)
    assert drawn(axes) == {"forecast": made["forecast"].to_list(), "actual": sold[-10:].to_list()}
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (made["lo_95"].min(), made["hi_95"].max())
    figure = result.plot()
    assert [axes.get_title("left") for axes in figure.axes] == ["30", "7"]
    assert drawn(figure.axes[1]) == {
        "forecast": result.forecasts.filter(unique_id=7)["forecast"].to_list(),
        "actual": sold[-21:].to_list(),
    }
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="no forecast for '8'"):
        model.plot([7, 8])


def test_names_stay_text_in_plots_and_in_a_notebook():
    target = r"<b>$\oops$"
    frame = before(shops(), date(2024, 2, 1)).rename({"y": target})
    frame = frame.with_columns(unique_id=pl.format(r"$\oops$ {}", "unique_id"))
    result = rc.Forecaster(horizon=1, target=target).backtest(frame, start="2024-01-31")
    assert result.plot()._repr_png_()
    page = result._repr_html_()
    assert "&lt;b&gt;$" in page
    assert f"<td>{result.scorecard()['wape'][0]:.1f}%</td>" in page


def test_a_regressor_wins_where_only_it_can_and_is_saved_without_a_pickle(tmp_path):
    """A tent map is noise to every linear model."""
    values = [0.3]
    for shock in np.random.default_rng(0).normal(0, 0.005, 499):
        values.append(1.9 * min(values[-1], 1 - values[-1]) + shock)
    days = pl.date_range(date(2023, 1, 1), date(2024, 5, 14), eager=True)
    frame = pl.DataFrame({"ds": days, "y": values})
    tree, scaled = DecisionTreeRegressor(), make_pipeline(StandardScaler(), Ridge())
    options = {"horizon": 1, "method": "linear"}
    model = rc.Forecaster(**options, candidates=[tree, scaled, Ridge(), Ridge(9)])
    model.fit(frame.head(-20)).save(tmp_path / "model")
    weights = dict(model.weights().select("candidate", "weight").rows())
    assert {"Pipeline", "Ridge", "Ridge 2"} <= weights.keys()
    assert max(weights, key=weights.get) == "DecisionTreeRegressor"
    assert not hasattr(tree, "tree_")
    errors = [m.backtest(frame, start="2024-04-01").mae for m in (model, rc.Forecaster(**options))]
    assert errors[0] < 0.7 * errors[1]
    loaded = rc.Forecaster.load(tmp_path / "model").update(frame.tail(20))
    assert_frame_equal(loaded.predict(), clone(model).fit(frame).predict())


def test_a_regressor_never_sees_the_future():
    model = rc.Forecaster(horizon=HORIZON, candidates=[ExtraTreeRegressor()])
    other = shops().with_columns(pl.col("y") + 50 * (pl.col("ds") >= CUT))
    made = [model.backtest(frame, start=CUT).forecasts["forecast"] for frame in (shops(), other)]
    assert made[0].to_list() == pytest.approx(made[1].to_list())


def test_what_cannot_compete_or_be_saved_says_so(tmp_path):
    frame = before(shops(), date(2024, 2, 15))
    with pytest.raises(InputError, match="Give a scikit-learn regressor"):
        rc.Forecaster(candidates=[KMeans()])
    with pytest.raises(InputError, match="PoissonRegressor could not learn"):
        rc.Forecaster(horizon=2, candidates=[PoissonRegressor()]).fit(frame)
    squashed = make_pipeline(FunctionTransformer(np.tanh), Ridge())
    model = rc.Forecaster(horizon=2, candidates=[squashed]).fit(frame)
    with pytest.raises(InputError, match="Pipeline cannot be saved without a pickle"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    assert_frame_equal(pickle.loads(pickle.dumps(model)).predict(), model.predict())
