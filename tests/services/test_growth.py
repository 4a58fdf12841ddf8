"""Thinning, the store's size, and what an issue holds beside the usual columns."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rigs.shops import Shops, export, sales
from robustcast_services.store import forecasts, models
from robustcast_services.store.upkeep import size
from robustcast_services.store.upkeep.thinning import NEWEST_KEPT, thin

START = datetime(2025, 6, 1, tzinfo=UTC)
MINUTES, HOUR, DAY = timedelta(minutes=5), timedelta(hours=1), timedelta(days=1)


def rows(origin, period=HOUR, horizon=2, value=1.5):
    times = [origin + period * step for step in range(horizon)]
    return pl.DataFrame({"series": "007", "origin": origin, "time": times}).with_columns(
        step=pl.int_range(1, horizon + 1),
        **dict.fromkeys(("forecast", "lo_80", "hi_80", "lo_95", "hi_95"), value),
        model=pl.lit("anchor"),
    )


def issue(store, frame, now, as_of=None, **more):
    """Publish a forecast, with a model version of its own."""
    with store.write() as connection:
        number = models.next_version(connection, "a")
        version = models.ModelVersion("a", number, now, now, "UTC", 1, [], [], str(number))
        models.add(connection, version, b"", {})
        models.log(connection, version, models.PROMOTED, "", now)
        facts = {"slot": now, "now": now, "as_of": as_of, "timezone": "UTC", "notes": []}
        return forecasts.publish(connection, "a", frame, model_version=number, **facts, **more)


def stored(store):
    with store.read() as connection:
        issues = forecasts.history(connection, "a", limit=1000)[::-1]
        return issues, {model.version for model in models.history(connection, "a", limit=1000)}


@pytest.mark.parametrize("horizon, hours", [(48, [0, 6, 12]), (7, [0, 3, 6, 9, 12])])
def test_frequent_forecasts_are_thinned_and_every_time_keeps_one(store, horizon, hours):
    for number in range(28 + NEWEST_KEPT):
        now = START + number * HOUR / 2
        issue(store, rows(now, HOUR / 2, horizon), now)
        thin(store, "a")
    issues, versions = stored(store)
    assert [(each.origin - START) / HOUR for each in issues[:-NEWEST_KEPT]] == hours
    assert [each.id for each in issues[-NEWEST_KEPT:]] == list(range(29, 29 + NEWEST_KEPT))
    assert versions == {each.model_version for each in issues}
    with store.read() as connection:
        held = connection.exec_driver_sql("SELECT count(*) FROM forecasts").scalar()
    assert held == horizon * len(issues)


@pytest.mark.parametrize(
    "origins, clock", [(DAY, DAY), (DAY, MINUTES), (0 * DAY, 4 * HOUR)], ids=str
)
def test_forecasts_that_are_hours_apart_all_stay(sqlite_store, origins, clock):
    for number in range(20):
        issue(sqlite_store, rows(START + number * origins, DAY, 14), START + number * clock)
    thin(sqlite_store, "a")
    assert list(map(len, stored(sqlite_store))) == [20, 20]


def test_thinning_spares_replays_pins_and_all_that_is_marked_as_kept(sqlite_store):
    def publish(numbers):
        for now in (START + number * MINUTES for number in numbers):
            issue(sqlite_store, rows(now, HOUR, 24), now)

    publish(range(5))
    with sqlite_store.write() as connection:
        # As the upgrade leaves the rows of an older release.
        connection.execute(forecasts.forecast_issues.update().values(kept=True, last_time=None))
        connection.execute(models.model_versions.update().values(kept=True))
    publish(range(5, 10))
    replay = issue(sqlite_store, rows(START), START + DAY, as_of=START)
    with sqlite_store.write() as connection:
        models.roll_back(connection, "a", 8, START)
    publish(range(10, 15 + NEWEST_KEPT))
    thin(sqlite_store, "a")
    issues, versions = stored(sqlite_store)
    assert sorted(each.id for each in issues)[:-NEWEST_KEPT] == [1, 2, 3, 4, 5, 6, replay.id]
    assert sorted(versions)[:-NEWEST_KEPT] == [1, 2, 3, 4, 5, 6, 8, replay.model_version]


@pytest.mark.parametrize("thinning, left", [(True, 1 + NEWEST_KEPT), (False, 16)])
def test_a_cycle_thins_unless_it_is_told_not_to(sqlite_store, tmp_path, thinning, left):
    shops, known = Shops(sqlite_store, tmp_path), export(sales(days=40), 30)
    shops.config = shops.config.model_copy(update={"thinning": thinning})
    for plan in range(16):
        shops.run(known.with_columns(pl.col("price") + plan / 10 * pl.col("sold").is_null()))
    with sqlite_store.read() as connection:
        assert len(forecasts.history(connection, "shops")) == left


def test_further_columns_come_back_in_order_and_exactly(store):
    more = {
        "q_0.1": [0.1 + 0.2, None],
        "median": [1e-300, None],
        "level": ['=a,"b"\n', None],
        "p_above_150": [5.0, 1 / 3],
        "rank": [2**62, 1],
        "late": [True, False],
    }
    frame = rows(START).hstack(pl.DataFrame(more))
    issued, plain = issue(store, frame, START), issue(store, rows(START), START + HOUR)
    with store.read() as connection:
        assert_frame_equal(forecasts.frame(connection, issued), frame, check_exact=True)
        assert_frame_equal(forecasts.frame(connection, issued, series="none"), frame.clear())
        assert_frame_equal(forecasts.frame(connection, plain), rows(START))
        medians = connection.exec_driver_sql("SELECT median FROM forecasts ORDER BY issue_id, step")
        assert medians.scalars().all() == [1e-300, None, None, None]


def test_only_the_newest_issues_keep_their_distribution(store):
    issues = [
        issue(store, rows(START), START + n * HOUR, distribution=bytes([n])) for n in range(5)
    ]
    with store.read() as connection:
        held = [forecasts.distribution(connection, each) for each in issues]
    assert held == [None, None, b"\2", b"\3", b"\4"]


def test_growth_is_measured_from_a_daily_note(store):
    size.note(store, START)
    with store.read() as connection:
        first = size.measure(connection, START + HOUR)
    issue(store, rows(START, horizon=5000), START)
    size.note(store, START + HOUR)
    with store.read() as connection:
        later = size.measure(connection, START + 4 * DAY)
    assert first.bytes_per_day is None
    assert later.days == 4
    assert 5000 * 50 < later.bytes - first.bytes < 5000 * 400
    assert later.bytes_per_day == pytest.approx((later.bytes - first.bytes) / 4, rel=0.05)


def test_a_new_file_gives_back_the_space_of_what_is_deleted(sqlite_store):
    issued = issue(sqlite_store, rows(START, horizon=20_000), START)
    with sqlite_store.write() as connection:
        forecasts.remove(connection, issued.id)
    sqlite_store.close()
    assert sqlite_store.file.stat().st_size < 500_000
