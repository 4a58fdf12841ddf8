"""What-ifs and explanations where series are young, late or unseen, and where covariates shift."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from robustcast.forecasting.tuning import REGRESSION
from robustcast_services.store.database import Store
from tests.forecasting.streams import tune
from tests.services.web import chain
from tests.services.web.chain import API, HORIZON, day
from tests.services.web.screen import card
from tests.services.web.world import connected

DAYS = 208
COLUMNS = {"time": "day", "target": "sold", "series": "shop", "known": ["bookings", "rain"]}
TARGETS = {f"old {k}": (0, DAYS) for k in range(8)} | {
    "young": (DAYS - 5, DAYS),
    "late": (0, DAYS - 25),
    "unseen": (DAYS, DAYS),
}


def sales():
    """Bookings foretold sales, until lately. One shop expects more rain than ever fell."""
    random, numbers, frames = np.random.default_rng(0), np.arange(DAYS + HORIZON), []
    for shop, (first, stop) in TARGETS.items():
        demand, other, rain, noise = random.normal(size=(4, len(numbers)))
        rain[DAYS:] = 6 * (shop == "old 0")
        sold = 200 + 9 * demand - 3 * rain + noise
        booked = 10 + np.where(numbers < DAYS - 20, demand, other)
        values = {"shop": shop, "bookings": booked, "rain": 5 + rain}
        values["sold"] = pl.Series(np.where(numbers < stop, sold, np.nan), nan_to_null=True)
        frames.append(pl.DataFrame({"day": [day(int(n)) for n in numbers], **values})[first:])
    return pl.concat(frames)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    config = chain.configure(f"sqlite:///{tmp_path_factory.mktemp('shifts')}/a.db", COLUMNS)
    with Store(config.store) as store, connected(store, config) as opened:
        with pytest.MonkeyPatch.context() as patch:
            # As in a large panel, where one series is worked out apart from its cohort.
            tune(patch, REGRESSION, own_fits_budget=0)
            chain.deliver(opened, store, config, sales())
        yield opened


def make_up(client, series):
    reply = client.get(f"{API}/forecasts/1/make-up", params={"series": series}).json()
    assert reply["notes"] == []
    weights = {row["candidate"]: row["weight"] for row in reply["weights"]}
    assert sum(weights.values()) == pytest.approx(1)
    return reply, weights


@pytest.mark.slow
def test_a_what_if_on_one_series_is_its_part_of_the_whole_panel_s(client):
    def what_if(**query):
        plan = [{"day": day(DAYS + 2).isoformat(), "rain": 7}]
        reply = client.post(f"{API}/what-if", params=query, json=plan).raise_for_status()
        return reply.json()["items"]

    whole = what_if()
    for shop in ("old 3", "young", "late", "unseen"):
        rows = [row for row in whole if row["series"] == shop]
        assert rows[2]["forecast"] < rows[2]["baseline"] - 1
        assert what_if(series=shop) == [pytest.approx(row) for row in rows]


@pytest.mark.slow
def test_a_series_that_borrows_from_others_says_so(client):
    def borrows(shop):
        return any("few or no recent targets" in s for s in make_up(client, shop)[0]["safeguards"])

    assert [borrows(shop) for shop in ("old 7", "young", "unseen")] == [False, True, True]
    assert make_up(client, "unseen")[1] == {"stable": 1}


def test_an_unusual_covariate_is_named_only_where_it_is(client):
    said = ["\n".join(make_up(client, shop)[0]["safeguards"]) for shop in ("old 0", "old 1")]
    assert ["'rain' lies outside its range" in each for each in said] == [True, False]


def test_a_covariate_that_is_not_invariant_is_named_on_screen(client, page):
    assert make_up(client, "old 1")[0]["not_invariant"] == ["bookings"]
    page.goto("/#/streams/chain/why?series=old 1")
    methods = card(page, "The methods that it blends")
    expect(methods).to_contain_text("The effect of bookings has changed over time")
