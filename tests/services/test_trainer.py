import io
import random
import shutil
from datetime import timedelta
from itertools import count
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rigs.shops import COLUMNS, HORIZON, Shops, day, export, sales
from robustcast._utils.errors import InputError
from robustcast.forecasting.model import Model
from robustcast_services.store import forecasts, models
from robustcast_services.store.database import Store, sqlite_url
from robustcast_services.store.monitoring import risk
from robustcast_services.store.upkeep.retention import prune
from robustcast_services.trainer.publish import roll_back

SALES = sales()


@pytest.fixture
def new_shops(tmp_path_factory, migrated):
    def make(**settings):
        shutil.copy(migrated, folder := tmp_path_factory.mktemp("shops"))
        return Shops(Store(sqlite_url(folder / "robustcast.db")), folder, **settings)

    return make


@pytest.fixture
def shops(new_shops, tmp_path_factory):
    """After a first cycle on 100 days, which is run once and then copied."""
    kept = tmp_path_factory.getbasetemp() / "shops after 100 days"
    if not kept.exists():
        first = new_shops()
        with first.store:
            first.run(export(SALES, 100))
        first.folder.rename(kept)
    folder = shutil.copytree(kept, tmp_path_factory.mktemp("shops"), dirs_exist_ok=True)
    copied = Shops(Store(sqlite_url(folder / "robustcast.db")), folder)
    copied.minutes = count(100)
    return copied


def assert_same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-7)


def assert_same_moments(left, right):
    with ZipFile(io.BytesIO(left)) as first, ZipFile(io.BytesIO(right)) as second:
        assert first.namelist() == second.namelist()
        for name in set(first.namelist()) - {"state.json"}:
            ours, theirs = (np.load(io.BytesIO(each.read(name))) for each in (first, second))
            assert_close(ours, theirs, name)


def assert_close(ours, theirs, place):
    """Records are compared field by field."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), place
    if ours.dtype.names:
        for field in ours.dtype.names:
            assert_close(ours[field], theirs[field], f"{place} {field}")
    else:
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8, err_msg=place)


def revised(frame, number, factor, column="sold"):
    there = (pl.col("day") == day(number)) & (pl.col("shop") == "001")
    return frame.with_columns(pl.col(column) * pl.when(there).then(factor).otherwise(1))


@pytest.mark.slow(keep=1)
def test_day_by_day_restarting_midway_and_at_once_agree(store, store_url, tmp_path, new_shops):
    shops = Shops(store, tmp_path)
    for days in (61, *range(116, 121)):
        if days == 118:
            shops.store = Store(store_url)
        daily = shops.run(export(SALES, days))
    shops.store.close()
    assert (shops.details["refit"]["blocks"], shops.details["monitor"]["blocks"]) == (1, 1)
    at_once = new_shops()
    assert_same(daily, at_once.run(export(SALES, 120)))
    assert daily["time"].unique().sort().to_list() == [day(120 + n) for n in range(HORIZON)]
    with store.read() as ours, at_once.store.read() as theirs:
        assert_same(risk.evidence(ours, "shops"), risk.evidence(theirs, "shops"))
        # Each of the last days was forecast from its own start, as the other store replays it.
        errors = (risk.blocks(each, "shops", limit=4)["time", "risk"] for each in (ours, theirs))
        assert_same(*errors)


@pytest.mark.parametrize("share_done", [0.3, 0.9])
@pytest.mark.slow(keep=1)
def test_a_pass_that_is_cut_short_resumes(new_shops, monkeypatch, share_done):
    def cut(share):
        if share > share_done:
            raise KeyboardInterrupt

    monkeypatch.setattr("robustcast_services.trainer.learn._SECONDS_AT_RISK", 0)
    shops = new_shops()
    with pytest.raises(KeyboardInterrupt):
        shops.run(export(SALES, 120), progress=cut)
    assert_same(shops.run(), new_shops().run(export(SALES, 120)))
    assert 0 < shops.details["refit"]["blocks"] < 100


def test_a_cycle_with_nothing_new_adds_no_model_and_no_forecast(new_shops):
    shops = new_shops()
    assert_same(shops.run(export(SALES, 90)), shops.run(export(SALES, 90).reverse()))
    with shops.store.read() as connection:
        assert len(models.history(connection, "shops")) == 1
        assert len(forecasts.history(connection, "shops")) == 1


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow(keep=1)
def test_revisions_in_any_order_give_the_same_moments(new_shops, seed):
    draw, world, shops = random.Random(seed), SALES, new_shops()
    late = set(draw.sample(range(1, 100), 3))
    for days in sorted(draw.choices(range(70, 121), k=3)):
        column = draw.choice(["sold", "price", "visits"])
        world = revised(world, days - draw.choice([1, 2, 9, 30, 65]), 1.1, column)
        shops.run(export(world, days).filter(~pl.col("day").is_in([day(n) for n in late])))
        late = set(draw.sample(sorted(late), max(0, len(late) - 1)))
    at_once = new_shops()
    assert_same(shops.run(export(world, 120)), at_once.run(export(world, 120)))
    assert_same_moments(shops.learner_state(), at_once.learner_state())


def test_a_revision_relearns_little_and_rewrites_no_forecast(new_shops):
    shops = new_shops()
    shops.run(export(SALES, 119))
    issued = shops.run(export(SALES, 120))
    first = shops.details["forecast"]["issue"]
    corrected = shops.run(export(revised(SALES, 119, 1.2), 120))
    assert shops.details["refit"]["relearnt_blocks"] == 1
    assert shops.details["monitor"]["blocks"] == 0
    assert not corrected.equals(issued)
    assert shops.forecast(first).equals(issued)
    assert shops.forecast().equals(corrected)


def test_a_revision_of_the_last_week_goes_back_at_most_four_times_as_far(new_shops):
    shops = new_shops()
    for days in range(110, 121):
        shops.run(export(SALES, days))
    shops.run(export(revised(SALES, 115, 1.2), 120))
    assert 5 <= shops.details["refit"]["relearnt_blocks"] <= 20


def test_as_of_an_earlier_time_sees_no_later_target_and_displaces_nothing(new_shops):
    later = pl.when(pl.col("day") >= day(80)).then(3).otherwise(1)
    shops = new_shops()
    current = shops.run(export(SALES.with_columns(pl.col("sold", "visits") * later), 130))
    live = shops.live()
    assert_same(shops.run(as_of=80), new_shops().run(export(SALES, 80)))
    assert shops.live() == live
    assert shops.forecast().equals(current)
    assert shops.run().equals(current)
    assert shops.details["refit"]["blocks"] == 0


def test_as_of_goes_by_when_a_revision_arrived(new_shops):
    shops = new_shops()
    tuesday = shops.run(export(SALES, 100), as_of=100)
    shops.run(export(revised(SALES, 98, 1.5), 101), as_of=101)
    assert_same(shops.run(as_of=100), tuesday)


def test_as_of_does_not_use_a_live_model_that_learnt_a_later_revision(new_shops):
    shops = new_shops()
    before = shops.run(export(SALES, 100), as_of=100)
    shops.run(export(revised(SALES, 90, 1.5), 100), as_of=130)
    assert_same(shops.run(as_of=100), before)


def test_replaying_the_day_before_a_correction_leaves_the_corrected_forecast_in_force(shops):
    tuesday = shops.forecast()
    that_evening = (shops.now().replace(tzinfo=None) - day(0)) / timedelta(days=1)
    wednesday = shops.run(export(revised(SALES, 99, 1.5), 100))
    assert_same(shops.run(as_of=that_evening), tuesday)
    assert shops.forecast().equals(wednesday)
    assert shops.live().model.version == 2


def test_as_of_moves_on_from_a_plain_run_when_the_data_do(shops):
    assert shops.run(export(SALES, 110), as_of=105).equals(shops.forecast())


def test_a_time_in_the_future_is_refused_before_it_sets_the_stream_s_clock(shops):
    with pytest.raises(InputError, match="in the future"):
        shops.run(as_of=40_000)
    corrected = shops.run(export(revised(SALES, 99, 1.5), 100))
    assert_same(shops.run(as_of=367), corrected)


def test_a_replay_whose_model_was_pruned_does_not_fall_back_on_the_live_one(new_shops):
    shops = new_shops()
    then = shops.run(SALES, as_of=80)
    shops.run(as_of=120)
    shops.run(as_of=80)
    assert prune(shops.store, shops.now())["models"] == 1
    assert_same(shops.run(as_of=80), then)


def test_values_held_back_by_a_delay_are_learnt_once_they_are_published(new_shops):
    settings = {"model": {"delays": {"sold": 1, "visits": 4}}}
    shops = new_shops(**settings)
    for days in (100, 101, 103, 110):
        stepwise = shops.run(SALES, as_of=days)
    assert_same(stepwise, new_shops(**settings).run(SALES, as_of=110))


@pytest.mark.parametrize(("as_of", "origin"), [(100, 100), (102, 102), (130, 100)])
@pytest.mark.slow(keep=1)
def test_the_origin_is_the_present_only_if_the_data_reach_near_it(new_shops, as_of, origin):
    assert new_shops().run(export(SALES, 100), as_of=as_of)["time"].min() == day(origin)


def test_changed_settings_start_the_learning_afresh(shops, new_shops):
    settings = {"model": {"gamma": 7}, "horizon": 2}
    shops.configure(**settings)
    assert_same(shops.run(), new_shops(**settings).run(export(SALES, 100)))
    assert shops.live().model.gamma == 7


def test_rollback_reproduces_the_old_forecast_and_holds_until_released(shops):
    store = shops.store
    old = shops.forecast()
    shops.configure(model={"gamma": 50})
    assert not shops.run().equals(old)
    roll_back(store, shops.stream, None, shops.now())
    assert shops.forecast().equals(old)
    assert shops.run(export(SALES, 104))["time"].min() == day(104)
    assert (shops.live().model.version, shops.live().pinned) == (1, True)
    with store.write() as connection:
        models.release(connection, "shops", shops.now())
    shops.run()
    with store.read() as connection:
        log = [(event.version, event.action) for event in models.events(connection, "shops")]
    assert log[2:] == [(1, "pinned"), (3, "held"), (1, "released"), (3, "promoted")]


def test_a_version_that_reads_a_dropped_column_cannot_be_pinned(shops):
    shops.configure(columns=COLUMNS | {"past": []})
    shops.run()
    with pytest.raises(InputError, match="reads 'visits'"):
        roll_back(shops.store, shops.stream, 1, shops.now())
    assert (shops.live().model.version, shops.live().pinned) == (2, False)


def test_a_large_panel_is_refitted_and_forecast_whole(new_shops):
    shops, world = new_shops(), sales(days=25, shops=450)
    shops.run(export(world, 20))
    assert shops.run(export(world, 21))["series"].n_unique() == 450
    assert shops.live().model.version == 2


def test_a_stream_forecasts_from_its_first_days_on(new_shops):
    shops = new_shops(horizon=7, columns=COLUMNS | {"frequency": "daily"})
    for days in (1, 2, 3, 8):
        assert shops.run(export(SALES, days))["time"].min() == day(days)


def test_a_pinned_version_ignores_a_column_added_since(new_shops):
    shops = new_shops(columns=COLUMNS | {"known": []})
    old = shops.run(export(SALES, 100))
    shops.configure(columns=COLUMNS)
    assert not shops.run().equals(old)
    roll_back(shops.store, shops.stream, 1, shops.now())
    assert shops.forecast().equals(old)


@pytest.mark.parametrize(("factor", "words"), [(float("nan"), "not finite"), (5, "recent error")])
def test_a_broken_refit_does_not_go_live(new_shops, monkeypatch, factor, words):
    shops, sound = new_shops(), Model.forecast

    def spoilt(model, table, origin=None):
        forecast = sound(model, table, origin)
        if model.cutoff == table.grid.period_of(day(101)):
            forecast.frame.replace_column(4, forecast.frame["forecast"] * factor)
        return forecast

    monkeypatch.setattr(Model, "forecast", spoilt)
    shops.run(export(SALES, 100))
    assert shops.run(export(SALES, 101))["forecast"].is_between(50, 150).all()
    assert words in shops.details["refit"]["refused"]
    assert shops.live().model.version == 1
    shops.run(export(SALES, 102))
    assert shops.live().model.version == 3
