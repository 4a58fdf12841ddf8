"""Crossed groups, calendar totals and overrides in the service: commands, API and dashboard."""

import io
import shutil
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect
from polars.testing import assert_frame_equal

from robustcast_services.config import load_config
from robustcast_services.store.database import Store
from tests.services.test_commands import ask, call
from tests.services.web.chain import API, day, sales
from tests.services.web.conftest import watched_page
from tests.services.web.screen import assert_fits, card, figure, on_each_screen
from tests.services.web.world import connected

DAYS = 115
"""The origin is Thursday 25 April, so the horizon covers April and cuts May."""
ROLES = "--time day --target sold --series shop --groups region,team --known price --horizon 9"
PAGE = "/#/streams/chain"


def date(step):
    return f"{day(DAYS + step):%Y-%m-%d}"


def sums(rows, column="forecast"):
    return dict(rows.group_by("series").agg(pl.sum(column)).rows())


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("totals"))
        sales(DAYS).write_csv("chain.csv")
        call("init", "chain.csv", "--name", "chain", *ROLES.split())
        call("run")
    return folder


@pytest.fixture
def client(first_run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first_run, tmp_path / "project"))
    config = load_config(Path("robustcast.toml"))
    with Store(config.store) as store, connected(store, config) as opened:
        yield opened


def download(client, **query):
    reply = client.get(f"{API}/forecast", params=query | {"format": "csv"})
    assert reply.status_code == 200, reply.text
    return pl.read_csv(reply.content)


def test_a_file_the_service_and_its_downloads_give_the_same_months(client):
    Path("own.csv").write_text(f"day,shop,sold,why\n{date(1)},region=North / total,100,Strike\n")
    monthly = ["--totals", "month", "--override", "own.csv", "--out", "file.csv"]
    said = call("forecast", "chain.csv", *ROLES.split(), *monthly)
    assert "2024-05-01 is left out" in said.output
    call("override", "own.csv", "--who", "planning")
    months = download(client, totals="month")
    assert_frame_equal(months, pl.read_csv("file.csv"))
    so_far = sales(DAYS).filter(pl.col("day").dt.month() == 4)["sold"].sum()
    ahead = sums(download(client).filter(pl.col("step") <= 6))
    assert sums(months)["total"] == pytest.approx(so_far + ahead["total"])
    book = client.get(f"{API}/forecast", params={"totals": "month", "format": "xlsx"})
    assert "by-month" in book.headers["Content-Disposition"]
    assert sums(pl.read_excel(io.BytesIO(book.content))) == pytest.approx(sums(months))

    settings = Path("robustcast.toml")
    settings.write_text(settings.read_text() + '\n[streams.chain.model]\ntotals = "month"\n')
    call("run", "--out", "run.csv")
    assert_frame_equal(pl.read_csv("run.csv"), months)


def test_an_override_is_kept_with_its_reason_until_it_is_withdrawn(client):
    usual = download(client)
    new = {"series": "Alder", "since": date(1), "until": date(5), "scale": 0.5}
    made = client.post(f"{API}/overrides", json=new | {"who": "planning", "why": "Roadworks"})
    assert (made.json()["who"], made.json()["why"]) == ("planning", "Roadworks")
    rows = download(client).filter(step=2)
    half = sums(usual.filter(step=2))["Alder"] / 2
    assert sums(rows)["Alder"] == pytest.approx(half)
    assert sums(rows, "model_forecast")["total"] - sums(rows)["total"] == pytest.approx(half)

    call("override", "--withdraw", made.json()["id"], "--who", "sales")
    assert_frame_equal(download(client), usual)
    [kept] = client.get(f"{API}/overrides").json()["items"]
    assert (kept["withdrawn_by"], kept["why"]) == ("sales", "Roadworks")


def test_a_table_with_a_wrong_row_changes_nothing(client):
    for row, words in ((f"{date(1)},Elm", "no series 'Elm'"), (f"{date(-1)},Birch", "is past")):
        Path("own.csv").write_text(text := f"day,shop,sold\n{date(1)},Alder,5\n{row},5\n")
        headers = {"Content-Type": "text/csv"}
        reply = client.post(f"{API}/overrides/table", content=text, headers=headers)
        assert reply.is_client_error
        for said in (reply.text, call("override", "own.csv", exit_code=2).stderr):
            assert "line 3" in said and words in said
    assert ask("override", "--list")["overrides"] == []


@pytest.mark.parametrize(("scale", "verdict"), [(0.2, "helped"), (1, "did not help")])
def test_an_override_outlasts_a_refit_and_is_scored(client, scale, verdict):
    call("override", "--since", date(0), "--until", date(8), "--scale", 0.2)
    struck = pl.when(pl.col("day") >= day(DAYS)).then(scale).otherwise(1)
    sales(DAYS + 7).with_columns(pl.col("sold") * struck).write_csv("chain.csv")
    report = ask("run")["streams"]["chain"]
    assert report["forecast"]["model_version"] == 2
    rows = download(client).filter(pl.col("step") <= 2)
    assert (rows["forecast"] / rows["model_forecast"]).to_list() == pytest.approx([0.2] * len(rows))
    assert f"Overrides {verdict}" in call("override", "--list").stdout
    card = client.get(f"{API}/scorecard").json()
    assert (card["overrides"]["rows"], f"Overrides {verdict}" in card["verdict"]) == (28, True)
    # What the planner foresaw is no news.
    assert scale == 1 or not report["open_incidents"]


@pytest.fixture
def page(browser, client):
    yield from watched_page(browser, client)


@on_each_screen
@pytest.mark.slow(keep=1)
def test_down_either_way_to_an_override_and_its_month(page, client, size, scheme):
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)
    page.goto(f"{PAGE}?all=1")
    totals, table = card(page, "Totals"), card(page, "Forecast table")
    expect(totals).to_contain_text("region=North / total")
    totals.get_by_role("link", name="By team").click()
    totals.get_by_role("link", name="team=B / total").click()
    expect(totals.locator("tbody a")).to_have_text(["Cedar", "Alder"])

    table.get_by_role("button", name="Override").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Number").fill("50")
    dialog.get_by_label("Why").fill("<b>Strike")
    dialog.get_by_label("Your name").fill("planning")
    dialog.get_by_role("button", name="Override").click()
    expect(card(page, "Overrides")).to_contain_text("<b>Strike")
    expect(table).to_contain_text("Before overrides")
    assert figure(table.locator("td[data-title='Mean']").first.inner_text()) == 50
    assert_fits(page)

    table.get_by_label("Calendar totals").select_option("month")
    expect(table).to_contain_text("Actual so far")
    month = sums(download(client, totals="month"))["team=B / total"]
    shown = figure(table.locator("td[data-title='Mean']").inner_text())
    assert shown == pytest.approx(month, abs=0.5)
    assert_fits(page)

    card(page, "Overrides").get_by_role("button", name="Withdraw").click()
    dialog.get_by_role("button", name="Withdraw").click()
    expect(card(page, "Overrides")).to_have_count(0)
    expect(table).not_to_contain_text("Before overrides")
