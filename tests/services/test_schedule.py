import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from robustcast._utils.errors import InputError
from robustcast_services.schedule import Schedule


def slots(line, zone, start, end):
    schedule, found = Schedule(cycle=line, timezone=zone), [start]
    while (slot := schedule.next_slot("refit", found[-1])) < end:
        found.append(slot)
    return [slot.astimezone(ZoneInfo(zone)) for slot in found[1:]]


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def test_a_midnight_job_keeps_the_day_after_the_clocks_go_forward():
    found = slots("0 0 * * *", "US/Pacific", utc(2022, 3, 12, 20), utc(2022, 3, 16))
    assert [(slot.day, slot.hour) for slot in found] == [(13, 0), (14, 0), (15, 0)]


@pytest.mark.parametrize(("day", "times"), [((3, 30), ["03:00"]), ((10, 26), ["02:30"])])
def test_a_daily_job_in_the_changing_hour_runs_once(day, times):
    midnight = utc(2025, *day)
    found = slots("30 2 * * *", "Europe/Berlin", midnight, midnight + timedelta(hours=20))
    assert [f"{slot:%H:%M}" for slot in found] == times


def test_an_hourly_job_runs_in_both_passes_of_the_repeated_hour():
    found = slots("30 * * * *", "Europe/Helsinki", utc(2017, 10, 28, 23), utc(2017, 10, 29, 3))
    assert [slot.hour for slot in found] == [2, 3, 3, 4]
    assert {b.timestamp() - a.timestamp() for a, b in pairwise(found)} == {3600}


@pytest.mark.parametrize(("weekdays", "first"), [("0", 1), ("7", 1), ("1-5", 2), ("sun-thu", 1)])
def test_weekdays_are_numbered_as_in_cron(weekdays, first):
    schedule = Schedule(cycle=f"0 6 * * {weekdays}")
    assert schedule.next_slot("ingest", utc(2025, 6, 1)) == utc(2025, 6, first, 6)


def test_day_of_month_and_weekday_are_alternatives():
    found = slots("0 6 10 * fri", "UTC", utc(2025, 6, 1), utc(2025, 6, 15))
    assert [slot.day for slot in found] == [6, 10, 13]


def test_each_job_may_have_its_own_cadence():
    schedule, now = Schedule(cycle="0 * * * *", refit="0 3 * * 1"), utc(2025, 6, 4, 12, 30)
    assert schedule.last_slot("forecast", now) == utc(2025, 6, 4, 12)
    assert schedule.last_slot("refit", now) == utc(2025, 6, 2, 3)


@pytest.mark.parametrize("line", ["30 2 * * *", "0,45 1-3 * * *", "*/20 * * * *", "15 */2 * * *"])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Berlin", utc(2025, 3, 30, 1)),
        ("Europe/Berlin", utc(2025, 10, 26, 1)),
        ("America/Santiago", utc(2025, 4, 6, 3)),
        ("America/Santiago", utc(2025, 9, 7, 4)),
        ("Australia/Lord_Howe", utc(2025, 4, 5, 15)),
        ("Australia/Lord_Howe", utc(2025, 10, 4, 15, 30)),
    ],
)
def test_any_moment_lies_between_the_same_two_slots_whenever_a_process_starts(line, zone, change):
    schedule, draw = Schedule(cycle=line, timezone=zone), random.Random(0)
    day = timedelta(days=2)
    every = [slot.astimezone(UTC) for slot in slots(line, zone, change - day, change + day)]
    moments = [change + timedelta(seconds=draw.uniform(-3, 3) * 3600) for _ in range(100)]
    for now in [*moments, change, *every[1:-1]]:
        assert schedule.last_slot("refit", now) == max(slot for slot in every if slot <= now)
        assert schedule.next_slot("refit", now) == min(slot for slot in every if slot > now)


@pytest.mark.parametrize(
    ("line", "minute", "every"),
    [("45 * * * *", 45, 1), ("0 * * * *", 0, 1), ("15 */2 * * *", 15, 2)],
)
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Australia/Lord_Howe", utc(2025, 4, 5, 15)),
        ("Australia/Lord_Howe", utc(2025, 10, 4, 15, 30)),
        ("Pacific/Chatham", utc(2025, 4, 5, 14)),
        ("Antarctica/Troll", utc(2025, 10, 26, 1)),
    ],
)
def test_a_line_with_a_star_fires_whenever_the_clock_shows_it(line, minute, every, zone, change):
    ticks = [change + timedelta(minutes=minutes) for minutes in range(-359, 360)]
    shown = {tick: tick.astimezone(ZoneInfo(zone)) for tick in ticks}
    due = [tick for tick, wall in shown.items() if (wall.minute, wall.hour % every) == (minute, 0)]
    schedule = Schedule(cycle=line, timezone=zone)
    for last, following in pairwise(due):
        for now in (last, last + (following - last) / 2, following - timedelta(seconds=0.5)):
            assert schedule.last_slot("refit", now) == last
            assert schedule.next_slot("refit", now) == following


@pytest.mark.parametrize(
    "setting", [{"cycle": "daily"}, {"refit": "0 6 31 2 *"}, {"ingest": ""}, {"timezone": "Mars"}]
)
def test_a_schedule_that_cannot_run_is_refused(setting):
    with pytest.raises(InputError, match=repr(*setting.values()).replace("*", ".")):
        Schedule(**setting)
