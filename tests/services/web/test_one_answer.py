"""A question has one answer, wherever it is asked, and an absent answer has its reason."""

from datetime import timedelta

import polars as pl
import pytest

from robustcast_services.store.database import Store
from tests.services.web import chain, world
from tests.services.web.chain import API, DAYS, day


def asker(client, api=API):
    return lambda path, **query: client.get(api + path, params=query).raise_for_status().json()


def test_why_names_the_values_that_changed(chain_client):
    reasons = asker(chain_client)("/forecasts/4/change")["reasons"]
    [old] = chain.sales().filter(shop="Alder", day=day(DAYS - 3))["sold"]
    change = f"sold of Alder on {day(DAYS - 3):%Y-%m-%d} from {old:g} to {old + 6:g}."
    assert reasons["revisions"] == f"1 value of sold changed in the past: {change}"
    assert f"price of Birch on {day(DAYS + 1):%Y-%m-%d} from " in reasons["covariates"]


def test_a_new_item_a_flag_and_a_series_that_stopped(tmp_path):
    columns = {"time": "day", "target": "sold", "series": "shop", "hierarchy": "region"}
    config = chain.configure(f"sqlite:///{tmp_path}/s.db", columns | {"known": ["shown"]})

    def rows(days):
        made = chain.sales(days).with_columns(shown=(pl.col("display") == "window").cast(int))
        made = made.filter((pl.col("shop") != "Cedar") | (pl.col("day") < day(20)))
        return made.select(*columns.values(), "shown")

    with Store(config.store) as store, world.connected(store, config) as client:
        chain.deliver(client, store, config, rows(DAYS - 1).filter(pl.col("shop") != "Birch"))
        chain.deliver(client, store, config, rows(DAYS))
        ask = asker(client)
        every, top = ask("/forecasts/2/change"), ask("/forecasts/2/change", series="total")
        old, new = (ask(f"/forecasts/{n}", series="total")["items"] for n in (1, 2))
        rise = sum(b["forecast"] - a["forecast"] for a, b in zip(old[1:], new, strict=False))
        assert every["total"] == pytest.approx(top["total"])
        assert every["total"]["change"] == pytest.approx(rise)
        assert every["total"]["unexplained"] == 0
        assert "Only forecast 2 counts Birch." in every["reasons"]["new_observations"]

        refused = client.get(f"{API}/what-if", params={"covariate": "shown", "value": 5})
        assert (refused.status_code, "only ever been 0 or 1" in refused.text) == (422, True)
        assert ask("/what-if", covariate="shown", value=1)["total"]["difference"] > 0

        stopped = ask("/chart", series="Cedar", periods=14)
        assert f"its last value is of {day(19):%Y-%m-%d}" in stopped["absence"]
        assert sum(row["actual"] is not None for row in stopped["items"]) == 14
        assert any("Cedar" in note for note in stopped["notes"])
        assert not any("Cedar" in note for note in ask("/chart", series="Alder")["notes"])


def test_a_note_follows_each_of_its_series_also_where_it_names_only_a_few(tmp_path):
    columns = {"time": "day", "target": "sold", "series": "shop"}
    config = chain.configure(f"sqlite:///{tmp_path}/s.db", columns)
    usual = chain.sales(30).filter(shop="Alder").select(*columns.values())
    flat = [
        usual.with_columns(shop=pl.lit(name), sold=5 + 0 * pl.col("sold")) for name in "bcdefgh"
    ]
    with Store(config.store) as store, world.connected(store, config) as client:
        chain.deliver(client, store, config, pl.concat([usual, *flat]))
        last, other = (asker(client)("/chart", series=name)["notes"] for name in ("h", "Alder"))
    assert (last[0].startswith("b, c, d, e, f and 2 more: "), other) == (True, [])


def test_a_window_scores_the_forecasts_of_its_own_days(chain_client):
    ask = asker(chain_client)
    card = ask("/scorecard", series="Cedar", since="2024-05-01", until="2024-05-05")
    issued = [row for n in (1, 2) for row in ask(f"/forecasts/{n}", series="Cedar")["items"]]
    sold = dict(chain.sales().filter(shop="Cedar").select("day", "sold").rows())
    inside = {time.isoformat(): sold[time] for time in map(day, range(121, 126))}
    errors = [abs(row["median"] - inside[row["time"]]) for row in issued if row["time"] in inside]
    own = card["items"][0]
    assert (own["rows"], own["total_error"]) == (6, pytest.approx(sum(errors)))
    assert chain_client.get(f"{API}/scorecard?since=2024-05&until=2024-04").status_code == 422
    assert chain_client.get(f"{API}/forecast?exceeds=7,000").status_code == 422


def test_the_ratio_to_a_bad_day_is_that_of_the_figures_shown(client):
    ask = asker(client, world.API)
    for series in ask("/series")["items"]:
        [newest] = ask("/risk", series=series["name"], limit=1)["items"]
        assert series["error_ratio"] == pytest.approx(series["error"] / newest["q90"] ** 0.5, 1e-4)


def test_a_date_opens_the_forecast_that_started_on_it(client, filled, config):
    hours = [world.ORIGIN + timedelta(hours=hour) for hour in range(30)]
    sold = [{"time": f"{t}", "shop": shop, "sales": 60} for t in hours for shop in world.SHOPS]
    for part in (sold[:18], sold[18:]):
        client.post(f"{world.API}/observations", json=part).raise_for_status()
        world.run_cycle(filled, config)
    ask, tomorrow = asker(client, world.API), world.ORIGIN + timedelta(days=1)
    opened = ask("/chart", at=f"{tomorrow:%Y-%m-%d}")["issue"]
    assert opened["origin"] == f"{tomorrow:%Y-%m-%d}T06:00:00"
    assert ask("/chart", at=f"{tomorrow:%Y-%m-%d} 02:00")["issue"]["id"] == opened["id"] - 1
