"""A pretrained model joins the candidates. It is tiny and untrained, so only its wiring counts."""

import numpy as np
import polars as pl
import pytest
import torch
from chronos import Chronos2Pipeline
from chronos.chronos2 import Chronos2Model
from chronos.chronos2.config import Chronos2CoreConfig

import robustcast as rc
from tests.forecasting.streams import times

LEVELS = [k / 20 for k in range(1, 20)]
COLUMNS = {"time": "t", "target": "y", "series": "s", "known": ["x", "sky"], "horizon": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    patches = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 8)
    config = Chronos2CoreConfig(d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
    config.chronos_config = patches | {"context_length": 64, "quantiles": LEVELS}
    config.chronos_config["use_reg_token"] = True
    config.architectures = ["Chronos2Model"]
    Chronos2Model(config).save_pretrained(path := tmp_path_factory.mktemp("model"))
    return path


@pytest.fixture
def calls(monkeypatch):
    made, predict = [], Chronos2Pipeline.predict_quantiles

    def recorded(self, inputs, *arguments):
        made.append(inputs)
        return predict(self, inputs, *arguments)

    monkeypatch.setattr(Chronos2Pipeline, "predict_quantiles", recorded)
    return made


def data(days):
    random = np.random.default_rng(0)
    x, sky = random.normal(size=250), random.choice(["sun", "rain"], 250)
    frame = pl.DataFrame({"t": times(250), "x": x, "sky": sky})
    frames = [frame.with_columns(s=pl.lit(s), y=50 + 5 * x + random.normal(size=250)) for s in "ab"]
    target = pl.when(pl.int_range(pl.len()) < days).then("y")
    return pl.concat(each.head(days + 3).with_columns(target) for each in frames)


def test_it_is_given_the_covariates_and_weighed_by_its_errors(folder, calls):
    model = rc.Forecaster(**COLUMNS, pretrained=folder).fit(data(200))
    forecast, ahead = model.predict(), data(200).filter(s="a").tail(3)
    given = calls[-1][0]
    assert given["future_covariates"]["x"] == pytest.approx(ahead["x"].to_numpy())
    assert list(given["future_covariates"]["sky"]) == ahead["sky"].to_list()
    assert model.weights().filter(candidate="pretrained")["weight"].is_between(0, 0.2).sum() == 2
    truth = 50 + 5 * ahead["x"].to_numpy()
    assert forecast.filter(series="a")["forecast"].to_numpy() == pytest.approx(truth, abs=2)


def test_a_daily_cycle_costs_at_most_two_calls_and_equals_one_fit(folder, calls, tmp_path):
    model = rc.Forecaster(**COLUMNS, pretrained=folder).fit(data(200))
    assert len(calls) <= 12
    for days in range(201, 212):
        model.save(tmp_path / "saved")
        calls.clear()
        model = rc.Forecaster.load(tmp_path / "saved").update(data(days))
        forecast = model.predict()
        assert 1 <= len(calls) <= 2
    at_once = rc.Forecaster(**COLUMNS, pretrained=folder).fit(data(211)).predict()
    assert forecast["forecast"].to_list() == pytest.approx(at_once["forecast"].to_list(), rel=1e-5)


def test_a_folder_with_no_model_is_refused_with_the_reason(tmp_path):
    with pytest.raises(rc.InputError, match=r"cannot be loaded: .+ Give a Chronos-2 model"):
        rc.Forecaster(**COLUMNS, pretrained=tmp_path).fit(data(200))
