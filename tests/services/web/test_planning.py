"""Quantiles, totals, what-ifs, explanations and scorecards over HTTP."""

from io import BytesIO

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from robustcast import Forecaster
from robustcast.forecasting.planning.movement import PARTS
from robustcast_services.store.database import Store
from tests.services.web import chain, world
from tests.services.web.chain import API, DAYS, HORIZON, REGIONS, day

NORTH = "North / total"


@pytest.fixture
def ask(chain_client):
    def asked(path, **query):
        reply = chain_client.get(API + path, params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    return asked


def frame(reply, key="items"):
    rows = pl.DataFrame(reply[key], infer_schema_length=None)
    return rows.with_columns(pl.col("^(time|origin)$").str.to_datetime(time_unit="us"))


def test_other_shapes_equal_the_library_s_in_pages_and_in_files(chain_client, ask):
    shape = {"point": "median", "quantiles": (0.05, 0.99), "exceeds": (500,), "cumulative": True}
    data = chain.sales(DAYS - 2)
    expected = Forecaster(horizon=HORIZON, **chain.COLUMNS, **shape).fit(data).predict()
    query = shape | {"quantiles": "0.05,0.99"}
    pages = [ask("/forecasts/3", **query, limit=10, offset=at) for at in range(0, 60, 10)]
    assert [page["next"] for page in pages] == [10, 20, 30, 40, None, None]
    assert_frame_equal(pl.concat(map(frame, pages[:5])), expected, check_dtypes=False)
    for kind, read in (("csv", pl.read_csv), ("xlsx", pl.read_excel)):
        file = chain_client.get(f"{API}/forecasts/3", params=query | {"format": kind}).content
        found, times = read(BytesIO(file)), ("origin", "time")
        assert_frame_equal(found.drop(times), expected.drop(times), check_dtypes=False)
    row = ask("/forecast", series=NORTH, quantiles=0.9)["items"][0]
    assert (row["q_0.9"], row["level"]) == (row["hi_80"], "region")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/forecasts/1?quantiles=0.9", 410, "only be read as it was issued"),
        ("/forecast?quantiles=90", 422, "such as 0.9 for 90%"),
        ("/forecast?exceeds=many", 422, "Use numbers"),
        ("/forecast?exceeds=nan", 422, "Use numbers"),
        ("/forecast?cumulative=true&series=Elm", 404, "no series 'Elm'"),
        ("/forecasts/1/change", 404, "No forecast from before"),
        ("/forecasts/4/change?against=1", 422, "share no period"),
        ("/forecasts/4/change?against=4", 422, "two different"),
        ("/forecasts/4/totals?series=Elm", 404, "no series 'Elm'"),
        ("/scorecard?by=colour", 422, "cannot be split by 'colour'"),
        ("/what-if?covariate=display&how=add&value=1", 422, "holds labels"),
        ("/what-if?covariate=display&value=roof", 422, "'roof'"),
        ("/what-if?covariate=price&value=9&search=elm", 422, "every word of 'elm'"),
    ],
)
def test_what_cannot_be_answered_is_refused_with_its_cause(chain_client, path, status, cause):
    reply = chain_client.get(API + path)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


def test_an_old_forecast_can_still_be_asked_for_in_its_own_shape(ask):
    assert ask("/forecasts/1", point="mean", cumulative=False) == ask("/forecasts/1")


def test_totals_add_up_and_nothing_counts_them_twice(ask):
    stream, rows = ask(""), frame(ask("/forecast")).filter(level="series")
    assert (stream["series_count"], stream["forecast"]["series_count"]) == (4, 4)
    top, north = ask("/forecasts/4/totals"), ask("/forecasts/4/totals", series=NORTH)
    assert top["own"]["total"] == pytest.approx(rows["forecast"].sum())
    assert [row["series"] for row in top["items"]] == ["South / total", NORTH]
    assert (north["above"], north["own"]) == (["total"], top["items"][1])
    assert sum(row["total"] for row in north["items"]) == pytest.approx(north["own"]["total"])
    last = ask("/forecast", series=NORTH, cumulative=True)["items"][-1]
    assert (north["own"]["lo_80"], north["own"]["hi_80"]) == (last["lo_80"], last["hi_80"])

    sold = chain.sales().filter(day=day(DAYS - 1))
    chart = frame(ask("/chart", periods=20))
    assert chart.filter(time=day(DAYS - 1))["actual"].item() == pytest.approx(sold["sold"].sum())
    assert chart.filter(issue=4)["forecast"].sum() == pytest.approx(top["own"]["total"])
    line = frame(ask("/timeline", series=NORTH)).filter(time=day(DAYS - 1))
    assert line["actual"].item() == pytest.approx(sold.filter(region="North")["sold"].sum())
    risks = {name: ask("/risk", series=name)["items"][0]["risk"] for name in (*REGIONS, NORTH)}
    assert ask("/risk")["items"][0]["risk"] == pytest.approx(
        np.mean([risks[n] for n in REGIONS]), rel=1e-5
    )
    levels = {row["name"]: row["level"] for row in ask("/series")["items"]}
    totals = {"total": "total", NORTH: "region", "South / total": "region"}
    assert levels == dict.fromkeys(REGIONS, "series") | totals


def test_a_change_to_a_total_reaches_its_members_for_the_periods_chosen(ask):
    change = {"covariate": "price", "how": "add", "value": 1, "since": day(DAYS + 2).isoformat()}
    reply = ask("/what-if", **change, series=NORTH)
    rows = frame(reply)
    assert {row["series"] for row in reply["by_series"]} == {"Alder", "Birch"}
    assert (rows["supposed"] - rows["planned"]).to_list() == pytest.approx([0, 0, 1, 1, 1, 1, 1])
    assert rows["difference"][:2].to_list() == pytest.approx([0, 0], abs=1e-9)
    assert rows["difference"][2:].mean() == pytest.approx(-12, rel=0.35)
    issued = frame(ask("/forecast", series=NORTH))["forecast"].to_list()
    assert rows["baseline"].to_list() == pytest.approx(issued)
    assert ask("/what-if", **change, search="bir")["series_count"] == 1
    price, display = ask("/plan", series=NORTH)["covariates"]
    assert (price["values"], display["labels"]) == (rows["planned"].to_list(), ["shelf", "window"])


@pytest.mark.parametrize("series", [None, NORTH, "Birch"])
def test_the_parts_of_a_change_add_up_to_the_difference_between_the_issues(ask, series):
    scope = {"series": series} if series else {}
    reply = ask("/forecasts/4/change", **scope)
    old, new = (frame(ask(f"/forecasts/{n}", series=series or "total")) for n in (3, 4))
    both, parts = old.join(new, "time"), frame(reply)
    change = (both["forecast_right"] - both["forecast"]).to_list()
    assert parts[list(PARTS)[:4]].sum_horizontal().to_list() == pytest.approx(change)
    assert reply["total"]["unexplained"] == 0
    assert reply["total"]["covariates"] == pytest.approx(12, rel=0.4)
    assert reply["reasons"]["covariates"].startswith("1 value of price")
    assert reply["reasons"]["revisions"].startswith(
        "No past" if series == "Birch" else "1 value of sold"
    )


def test_a_forecast_is_the_sum_of_its_shares_and_its_weights_are_in_words(ask):
    reply = ask("/forecasts/4/make-up", series="Birch")
    issued = [row["forecast"] for row in ask("/forecast", series="Birch")["items"]]
    sums = [row["history"] + sum(row["shares"].values()) for row in reply["items"]]
    assert (sums, reply["notes"]) == (pytest.approx(issued), [])
    assert sum(row["weight"] for row in reply["weights"]) == pytest.approx(1)
    assert all(row["meaning"] != row["candidate"] for row in reply["weights"])


def test_the_scorecard_is_that_of_the_issued_rows_and_leaves_totals_out(ask):
    data = chain.sales().with_columns(
        pl.col("sold") + 6 * ((pl.col("shop") == "Alder") & (pl.col("day") == day(DAYS - 3)))
    )
    data = data.select(
        "sold",
        "vendor",
        "team",
        series="shop",
        time="day",
        week_ago=pl.col("sold").shift(7).over("shop"),
    )
    rows = pl.concat(frame(ask(f"/forecasts/{n}")) for n in (1, 2, 3))
    rows = rows.join(data.drop_nulls("sold"), ["series", "time"])

    def wape(column, rows=rows):
        return pytest.approx(100 * np.abs(rows[column] - rows["sold"]).sum() / rows["sold"].sum())

    card = ask("/scorecard", by="team")
    scores = {row["forecast"]: row for row in card["items"]}
    assert list(scores) == ["robustcast", "seasonal naive", "last value", "recent mean", "vendor"]
    columns = {"robustcast": "median", "seasonal naive": "week_ago", "vendor": "vendor"}
    assert {n: scores[n]["wape"] for n in columns} == {n: wape(c) for n, c in columns.items()}
    window = [card[key] for key in ("since", "until", "issues", "series_count")]
    assert window == [day(DAYS - 12).isoformat(), day(DAYS - 1).isoformat(), 3, 4]
    assert (card["by"][0]["group"], card["by"][0]["wape"]) == (
        "A",
        wape("median", rows.filter(team="A")),
    )
    levels = ask("/scorecard", by="level")
    assert {row["group"] for row in levels["by"]} == {"total", "region", "series"}
    assert levels["items"] == [pytest.approx(row) for row in card["items"]]
    assert ask("/scorecard", series=NORTH, periods=6)["items"][0]["rows"] == 6 + 2


def test_running_totals_of_medians_after_a_gap_are_shown_and_scored_by_period(postgres):
    model = {"point": "median", "cumulative": True, "gap": 2, "quantiles": [0.99]}
    columns = {
        name: chain.COLUMNS[name] for name in ("time", "target", "series", "known", "external")
    }
    config = chain.configure(postgres.new_database(), columns, model=model)
    with Store(config.store) as store, world.connected(store, config) as client:
        for days in (DAYS - 16, DAYS - 4, DAYS):
            # The vendor corrects its forecasts once it knows the outcome.
            rows = chain.sales(days).with_columns(
                vendor=pl.coalesce("sold", "vendor") if days == DAYS else "vendor"
            )
            chain.deliver(client, store, config, rows)

        def ask(path, **query):
            return client.get(API + path, params=query).raise_for_status().json()

        means = frame(ask("/forecast", point="mean", cumulative=False))
        assert means["time"].min() == day(DAYS + 2)
        assert ask("/forecasts/3/totals")["own"]["total"] == pytest.approx(means["forecast"].sum())
        for scope in (
            {"series": "Alder"},
            {},
            {"series": "Alder", "at": day(DAYS - 13).isoformat()},
        ):
            points = frame(ask("/chart", periods=14, **scope))
            assert (points["forecast"] / points["actual"] - 1).abs().max() < 0.2
        assert frame(ask("/chart", periods=14))["time"].max() == day(DAYS + 8)
        card, change = ask("/scorecard"), ask("/forecasts/3/change", series="Alder")
        own, *_, vendor = card["items"]
        assert (card["cumulative"], own["wape"] < 3, abs(own["bias"]) < 2) == (True, True, True)
        assert 3 < vendor["bias"] < 7
        assert (len(change["items"]), change["total"]["unexplained"]) == (3, 0)


def test_a_series_on_its_own_is_explained_as_it_is_among_all(filled, client):
    rows = world.simulate().filter(pl.col("time") >= world.ORIGIN).with_columns(pl.col("rain") + 1)
    client.post(f"{world.API}/observations", content=rows.write_csv()).raise_for_status()
    world.run_cycle(filled, world.configure(str(filled.url)))
    path = f"{world.API}/forecasts/3/change"
    among_all = {row.pop("series"): row for row in client.get(path).json()["by_series"]}
    alone = client.get(path, params={"series": "007"}).json()["total"]
    assert alone == pytest.approx(among_all["007"])
    assert alone["change"] == pytest.approx(alone["covariates"])
    assert alone["change"] == pytest.approx(-2 * world.HORIZON, rel=0.3)


def test_a_break_that_the_forecast_follows_is_named_for_its_own_series(client):
    def said(**query):
        reply = client.get(f"{world.API}/forecasts/2/make-up", params=query).json()
        return "\n".join(reply["safeguards"])

    broken = f"The effect of {world.PRICE} has broken"
    assert f"{broken}, and" in said(series=world.BROKEN)
    assert f"{broken} in {world.BROKEN}, and" in said()
    assert broken not in said(series="007")
