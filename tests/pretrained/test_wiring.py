"""A pretrained model joins the candidates. It is tiny and untrained, so only its wiring counts."""

import shutil

import huggingface_hub
import numpy as np
import polars as pl
import pytest
import torch
from chronos import Chronos2Pipeline
from chronos.chronos2 import Chronos2Model
from chronos.chronos2.config import Chronos2CoreConfig
from chronos.chronos3.config import Chronos3Config
from chronos.chronos3.model import Chronos3Model

import robustcast as rc
from robustcast.forecasting.candidates import pretrained
from tests.forecasting.streams import times

LEVELS = [k / 20 for k in range(1, 20)]
PATCHES = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 8)
SIZES = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
COLUMNS = {"time": "t", "target": "y", "series": "s", "known": ["x", "sky"], "horizon": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    config = Chronos2CoreConfig(**SIZES)
    config.chronos_config = PATCHES | {"context_length": 64, "quantiles": LEVELS}
    config.chronos_config["use_reg_token"] = True
    config.architectures = ["Chronos2Model"]
    config.chronos_pipeline_class = "Chronos2Pipeline"
    Chronos2Model(config).save_pretrained(path := tmp_path_factory.mktemp("model"))
    return path


@pytest.fixture
def calls(monkeypatch):
    made, predict = [], Chronos2Pipeline.predict_quantiles

    def recorded(self, inputs, **options):
        made.append(inputs)
        return predict(self, inputs, **options)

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
    with pytest.raises(rc.InputError, match=r"cannot be loaded: .+ Give a Chronos model"):
        rc.Forecaster(**COLUMNS, pretrained=tmp_path).fit(data(200))


def test_the_next_generation_loads_too(tmp_path):
    settings = PATCHES | {"context_length": 64, "quantiles": LEVELS}
    config = Chronos3Config(**SIZES, chronos_config=settings, architectures=["Chronos3Model"])
    Chronos3Model(config).save_pretrained(tmp_path)
    model = rc.Forecaster(**COLUMNS, pretrained=tmp_path).fit(data(200))
    assert type(pretrained.load(str(tmp_path))).__name__ == "Chronos3Pipeline"
    assert model.weights().filter(candidate="pretrained")["weight"].is_between(0, 0.2).sum() == 2
    assert model.predict()["forecast"].is_finite().all()


def test_a_saved_model_keeps_the_revision_that_it_first_loaded(folder, tmp_path, monkeypatch):
    """The hub's cache holds one revision, and then `main` moves on to another."""
    first, second, home = "a" * 40, "b" * 40, tmp_path / "models--own--tiny"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    shutil.copytree(folder, home / "snapshots" / first)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(first)
    model = rc.Forecaster(**COLUMNS, pretrained="own/tiny").fit(data(200))
    before = model.predict()
    model.save(tmp_path / "saved")

    (home / "snapshots" / second).mkdir()
    (home / "snapshots" / second / "config.json").write_text("{}")
    (home / "refs/main").write_text(second)
    pretrained.load.cache_clear()
    assert pretrained.pinned("own/tiny") == f"own/tiny@{second}"
    assert rc.Forecaster.load(tmp_path / "saved").update(data(200)).predict().equals(before)
