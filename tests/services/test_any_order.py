"""The order of updates leaves no trace in the observations, features, moments or forecast."""

import os
import random
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rigs.shops import Shops, day, export, sales
from robustcast._utils.packing import unpack
from robustcast.forecasting.features.design import Features
from robustcast.forecasting.model import Model
from robustcast_services.store import models, observations
from robustcast_services.store.database import Store, sqlite_url
from robustcast_services.store.monitoring import risk
from tests.services.arrival import SHOPS, Story
from tests.services.test_trainer import assert_same, assert_same_moments


def new_shops(folder):
    folder.mkdir()
    return Shops(Store(sqlite_url(folder / "robustcast.db")), folder)


def observations_and_features(shops, monkeypatch):
    """The stored table, and the live model's regressors at several origins."""
    made, design = [], Features.design
    with shops.store.read() as connection, monkeypatch.context() as patch:
        table = observations.load(connection, shops.stream)
        model = unpack(Model, models.state(connection, shops.live().model))
        patch.setattr(
            Features, "design", lambda *a, **named: made.append(design(*a, **named)) or made[-1]
        )
        for number in (40, 70, 100):
            model.forecast(table, table.grid.period_of(day(number)))
    return table.frame, np.concatenate([each.columns.ravel() for each in made])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow(keep=1)
def test_updates_in_any_order_equal_one_load(tmp_path, monkeypatch, seed):
    """Spans of days arrive shuffled, each first with wrong values, with a cycle after each."""
    draw, world = random.Random(seed), export(sales(), 100).sort("day")
    edges = [0, *sorted(draw.sample(range(30, 180, 30), 2)), world.height]
    spans = [world[start:end] for start, end in pairwise(edges)]
    shops, drafted = new_shops(tmp_path / "updated"), set()
    for number in draw.sample(range(len(spans)), counts=[2] * len(spans), k=2 * len(spans)):
        rows = spans[number].sample(fraction=1, shuffle=True, seed=seed)
        if number not in drafted:
            rows = rows.with_columns(pl.col(draw.choice(["sold", "price", "visits"])) * 1.05)
        drafted.add(number)
        forecast = shops.run(rows)
    at_once = new_shops(tmp_path / "at once")
    expected = at_once.run(world)
    (rows, features), (all_rows, all_features) = (
        observations_and_features(each, monkeypatch) for each in (shops, at_once)
    )
    assert_frame_equal(rows, all_rows, check_exact=True)
    np.testing.assert_allclose(features, all_features, rtol=1e-6, atol=1e-8)
    assert_same_moments(shops.learner_state(), at_once.learner_state())
    assert_same(forecast, expected)


# Set ARRIVAL_SEEDS to try more stories.
@pytest.mark.parametrize("seed", range(int(os.environ.get("ARRIVAL_SEEDS", "1"))))
@pytest.mark.slow(keep=1)
def test_any_arrival_ends_as_one_clean_load(store_url, tmp_path, seed):
    number = seed + 3 * store_url.startswith("postgresql")
    story = Story(number, ["sum", "refuse", "mean", "refuse"][number % 4])
    (tmp_path / "clean").mkdir()
    disturbed = story.play(store_url, tmp_path)
    with disturbed.store, Store(sqlite_url(tmp_path / "clean" / "robustcast.db")) as store:
        clean = story.service(store, tmp_path / "clean")
        expected = clean.run(story.truth)
        assert_frame_equal(stored(disturbed), stored(clean), check_exact=True)
        assert_same(disturbed.forecast(), expected)
        assert any(cycle["refit"]["relearnt_blocks"] for cycle in story.cycles)
        # Every row is judged exactly once: none is missing from its block's count, or in it twice.
        assert judged(disturbed) == judged(clean)
        assert {rows for *_, rows in judged(disturbed)} == {1, SHOPS}


def judged(shops):
    """How many rows were judged in each recent block, for the stream and for each series."""
    with shops.store.read() as connection:
        blocks = {
            name: risk.blocks(connection, "shops", series=name, limit=40)
            for name in (None, "000", "001", "002")
        }
    return [
        (name, *row)
        for name, frame in blocks.items()
        for row in frame.select("time", "row_count").rows()
    ]


def stored(shops):
    with shops.store.read() as connection:
        return observations.load(connection, shops.stream).frame
