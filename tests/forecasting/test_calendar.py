"""The calendar as a shop knows it, and values that look like faults but are true."""

from datetime import date, timedelta

import holidays
import numpy as np
import pytest
from dateutil.easter import easter

from robustcast.forecasting.data.calendar.holidays import holidays_of
from tests.forecasting.streams import forecast, learnt, table, times


@pytest.fixture
def random():
    return np.random.default_rng(0)


def dates_until(last):
    return times((last - date(2021, 1, 3)).days).dt.date().to_list()


@pytest.mark.parametrize("country", ["US", None])
def test_each_holiday_has_its_own_effect_and_spares_the_weeks_around_it(random, country):
    def factor(day):
        latest = date(day.year, 11, 28)
        thanksgiving = latest - timedelta((latest.weekday() - 3) % 7)
        closed = day == thanksgiving or (day.month, day.day) in ((12, 25), (1, 1))
        return 0 if closed else 3 if day == thanksgiving + timedelta(1) else 1

    truth = 1000 * np.array(list(map(factor, dates_until(date(2026, 1, 10)))))
    frame = forecast(table((truth * random.normal(1, 0.03, len(truth)))[:-56]), 56, country=country)
    assert sorted(truth[-56:])[:4] == [0, 0, 0, 1000]
    assert frame["forecast"].to_list() == pytest.approx(truth[-56:], rel=0.08, abs=1)


def test_a_moving_feast_and_a_pay_day_are_learnt_with_no_country(random):
    def factor(day):
        return 2 if day == easter(day.year) - timedelta(1) else 1.4 if day.day == 25 else 1

    truth = 500 * np.array(list(map(factor, dates_until(date(2025, 4, 30)))))
    frame = forecast(table((truth * random.normal(1, 0.03, len(truth)))[:-21]), 21)
    assert frame["forecast"].to_list() == pytest.approx(truth[-21:], rel=0.08)


def test_regions_are_named_as_people_write_them():
    assert ("2024-08-08", "Augsburg Peace Festival") in holidays_of("de-augsburg", 2024)
    assert "2024-04-01" in dict(holidays_of("GB", 2024))


def test_a_holiday_keeps_its_name_while_its_date_is_an_estimate():
    """The library itself, with its labels switched off, says what each day is called."""
    this_year, labelled = date.today().year, set()
    for country in holidays.list_supported_countries(include_aliases=False):
        options = {"subdiv": "ENG" if country == "GB" else None, "language": "en_US"}
        for year in range(this_year, this_year + 4):
            given = holidays.country_holidays(country, years=year, observed=False, **options)
            plain = holidays.country_holidays(country, observed=False, **options)
            plain.estimated_label = "%s"
            expected = [(day.isoformat(), min(plain.get_list(day))) for day in sorted(given)]
            assert holidays_of(country, year, False) == expected
            names = " ".join(name for _, name in holidays_of(country, year))
            assert "estimated" not in names
            assert "(observed" not in names
            labelled |= {country for name in given.values() if "estimated" in name}
    assert len(labelled) > 20


def test_a_lunar_holiday_that_is_still_ahead_has_the_effect_of_those_before(random):
    calendar = holidays.country_holidays("PK", years=range(2021, 2040), language="en_US")
    eids = sorted(day for day, name in calendar.items() if "Eid al-Fitr" in name)
    ahead = next(day for day in eids if "estimated" in calendar[day])
    truth = np.array([300 if day in eids else 100 for day in dates_until(ahead + timedelta(9))])
    frame = forecast(table((truth * random.normal(1, 0.03, len(truth)))[:-21]), 21, country="PK")
    assert list(truth[-21:]).count(300) == 3
    assert frame["forecast"].to_list() == pytest.approx(truth[-21:], rel=0.1)


def test_a_one_off_month_is_not_replayed(random):
    truth = 1000 + 100 * np.sin(np.arange(84) * np.pi / 6)
    y = truth + random.normal(0, 10, 84)
    y[63:65] *= 0.2
    assert forecast(table(y[:72], "1mo"), 12)["forecast"].to_list() == pytest.approx(
        truth[72:], rel=0.08
    )


def test_a_short_month_sells_less(random):
    days = times(61, "1mo").dt.month_start().diff().dt.total_days().to_numpy()[1:]
    frame = forecast(table((100 * days + random.normal(0, 10, 60))[:48], "1mo"), 12)
    assert frame["forecast"].to_list() == pytest.approx(100 * days[48:], rel=0.025)


def test_times_of_the_week_that_never_have_data_are_not_forecast(random):
    hours = times(24 * 42, "1h")
    hours = hours.filter(hours.dt.hour().is_between(9, 16))
    frame = forecast(table(50 + random.normal(size=len(hours)), at=hours), 48)
    assert sorted(frame["time"].dt.hour()) == sorted([*range(9, 17)] * 2)
    days = times(210)
    days = days.filter(days.dt.weekday().is_in([1, 3, 6]))
    frame = forecast(table(50 + random.normal(size=len(days)), at=days), 7)
    assert sorted(frame["time"].dt.weekday()) == [1, 3, 6]


@pytest.mark.parametrize("new", [0, 60, 100_000])
def test_a_run_that_may_be_a_fault_is_held_by_the_band_and_then_believed(random, new):
    before = random.normal(100, 5, 200)
    after = new * (random.normal(1, 0.05, 6) if new > 100 else np.ones(6))
    early = forecast(table(np.r_[before, after[: 3 if new == 60 else 2]]), 1).row(0, named=True)
    assert early["lo_95"] <= new * 1.15 and early["hi_95"] >= 0.85 * max(new, 70)
    late = forecast(table(np.r_[before, after]), 1).row(0, named=True)
    assert late["median"] == pytest.approx(new, rel=0.2, abs=1)


@pytest.mark.parametrize("days_since", [0, 1, 4])
def test_one_slipped_digit_hardly_moves_the_forecast(random, days_since):
    y = random.normal(100, 5, 200)
    y[-1 - days_since] *= 10
    frame = forecast(table(y), 7, quantiles=(0.9999,))
    assert frame["forecast"].is_between(90, 112).all()
    assert (frame["q_0.9999"].max() > 500) == (days_since == 0)


@pytest.mark.parametrize(("days", "every"), [(1, 400), (3, 400), (1, 90)])
def test_a_flagged_promotion_is_learnt_and_not_carried_on(random, days, every):
    flag = (np.arange(299, -8, -1) % every < days) * 1.0
    flag[-3] = 1
    y = random.normal(100, 5, 307) * (1 + 5 * flag)
    frame = forecast(table(np.r_[y[:300], [np.nan] * 7], promo=flag), 7)
    ordinary = frame.filter(flag[300:] == 0)
    assert ordinary["forecast"].is_between(80, 115).all() and ordinary["hi_95"].max() < 150
    assert frame["forecast"][4] > 300


def test_a_shop_that_reopens_is_forecast_at_its_old_level(random):
    y = random.normal(100, 5, 230)
    y[200:214] = 0
    for days in (215, 217, 222, 229):
        assert forecast(table(y[:days]), 14)["forecast"].is_between(70, 130).all(), days


def test_a_flag_that_has_meant_a_closure_means_one_again(random):
    closed = np.isin(range(305), [60, 190, 302]) * 1.0
    y = np.where(closed, 0, random.normal(300, 15, 305))
    y[300:] = np.nan
    frame = forecast(table(y, closed=closed), 5)
    assert frame["forecast"].to_list() == pytest.approx([300, 300, 0, 300, 300], rel=0.08)


def test_a_series_that_has_ended_is_retired_and_named(random):
    values = {"alive": random.normal(100, 5, 100), "ended": random.normal(100, 5, 70)}
    made = learnt(data := table(values, "1w"), 4).model().forecast(data)
    assert set(made.frame["series"]) == {"alive"}
    assert any(note.startswith("ended: ") and "no forecast" in note for note in made.notes)


def test_a_lead_times_band_holds_a_whole_recovery(random):
    y = np.r_[random.normal(100, 5, 100), np.zeros(5)]
    frame = forecast(table(y, "1w"), 3, cumulative=True)
    assert frame["median"][-1] == 0 and frame["hi_95"][-1] > 270
