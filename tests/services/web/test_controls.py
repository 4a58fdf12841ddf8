"""Controls act on what has just been chosen, and say what they did. In headless Chromium."""

from datetime import UTC, datetime

import polars as pl
import pytest
from playwright.sync_api import expect

from robustcast_services.roles import Job, lock_name
from robustcast_services.store import runs
from tests.services.web import chain
from tests.services.web.screen import STREAM_PAGE, assert_fits, card, figure, tab
from tests.services.web.world import (
    API,
    FIRST_ORIGIN,
    HORIZON,
    ORIGIN,
    READ_TOKEN,
    SHOPS,
    STREAM,
    run_cycle,
)

CHAIN = "/#/streams/chain"
# Which share of a chart's time axis is in view.
ZOOM = """() => {
    const made = uPlot;
    window.plots = [];
    window.uPlot = Object.assign(function (...given) {
        plots.push(new made(...given));
        return plots.at(-1);
    }, made);
    window.inView = (over) => {
        const { scales, data: [times] } = plots.find((plot) => plot.over === over);
        return (scales.x.max - scales.x.min) / (times.at(-1) - times[0]);
    };
}"""


def saved(page, button, folder):
    with page.expect_download() as saving:
        card(page, "Forecast table").get_by_role("button", name=button).click()
    saving.value.save_as(path := folder / saving.value.suggested_filename)
    return path


def test_a_click_that_ends_typing_acts_on_what_was_typed(chain_page, tmp_path):
    page, table = chain_page, card(chain_page, "Forecast table")
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(f"{CHAIN}?series=North / total")
    table.get_by_label("Quantiles").fill("95")
    daily = saved(page, "Workbook", tmp_path)
    assert "q_0.95" in pl.read_excel(daily).columns
    table.get_by_label("Chance above").fill("7,000")
    table.get_by_role("link", name="Running total").click()
    expect(table.locator("th")).to_contain_text(["Up to", "95% quantile", "Chance above 7000"])
    assert_fits(page)
    running = saved(page, "Workbook", tmp_path)
    assert running.name == "chain North-total running totals from 2024-05-10 #4.xlsx" != daily.name
    sheets = pl.read_excel(running, sheet_id=0, has_header=False)
    assert set(sheets["Running totals"][1:, 0]) == {"North / total", "Alder", "Birch"}
    assert dict(sheets["About"].rows())["Rows"].startswith("Running totals")

    for typed, remedy in (("0.95", "Write 95"), ("97,5", "97.5")):
        table.get_by_label("Quantiles").fill(typed)
        table.get_by_role("button", name="CSV").click()
        expect(page.locator("dialog")).to_contain_text(remedy)
        page.keyboard.press("Escape")


def test_all_series_of_a_flat_panel_have_quantiles_and_a_line_despite_a_gap(page, client):
    gap = {"series": ["007"], "columns": ["sales"], "since": f"{FIRST_ORIGIN:%Y-%m-%d}"}
    client.post(f"{API}/retractions", json=gap).raise_for_status()
    page.goto(f"{STREAM_PAGE}?all=1")
    expect(card(page, "Forecast against actual")).to_contain_text("Actual, of some series")
    table = card(page, "Forecast table")
    table.get_by_label("Quantiles").press_sequentially("90\n")
    expect(table.locator("[data-title='90% quantile']")).to_have_count(len(SHOPS) * HORIZON)


def test_a_date_ends_a_zoom_and_a_double_click_only_zooms_out(page):
    def zoomed(title):
        over = card(page, title).locator(".u-over")
        ends = [{"x": share * over.bounding_box()["width"], "y": 50} for share in (0.45, 0.55)]
        over.drag_to(over, source_position=ends[0], target_position=ends[1], steps=3)
        assert over.evaluate("over => inView(over)") < 0.2
        return over

    page.clock.install()
    page.goto("/")
    page.evaluate(ZOOM)
    page.goto(f"{STREAM_PAGE}?series=007&at={FIRST_ORIGIN:%Y-%m-%d}T05:00")
    errors = zoomed("Errors over time")
    address = page.url
    errors.dblclick()
    page.clock.run_for(1000)
    assert (errors.evaluate("over => inView(over)"), page.url) == (1, address)
    forecast = zoomed("Forecast against actual")
    page.get_by_label("Date").fill("2025-05-10")
    expect(card(page, "Forecast against actual")).to_contain_text("No forecast of this date")
    assert forecast.evaluate("over => inView(over)") == 1


def test_a_value_with_no_neighbour_is_a_dot(page):
    page.goto("/")
    painted = page.evaluate("""async () => {
        const { render } = await import("./static/vendor/preact/preact.module.js");
        const { timeChart } = await import("./static/charts/lines.js");
        const rows = [1, 2, 3].map((day) => ({ time: `2025-01-0${day}T00:00:00` }));
        const lines = [{ text: "A", tone: "accent", value: (row) => (row === rows[1] ? 5 : null) }];
        const place = document.body.appendChild(document.createElement("div"));
        render(timeChart({ rows, lines, label: String, height: 200 }), place);
        await new Promise(requestAnimationFrame);
        const canvas = place.querySelector("canvas");
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((red, i) => i % 4 === 0 && data[i + 3] > 200 && data[i + 2] - red > 60);
    }""")
    assert len(painted) > 8


def test_a_what_if_shows_its_span_and_outlives_a_search_for_a_series(chain_page, chain_client):
    def as_large(route):
        reply = route.fetch().json()
        route.fulfill(json=reply | {"items": [s | {"series_count": 99} for s in reply["items"]]})

    page, both = chain_page, card(chain_page, "Both forecasts")
    page.route("**/api/streams?*", as_large)
    first, last = (chain.day(chain.DAYS + n).isoformat() for n in (1, 2))
    page.goto(f"{CHAIN}/what_if?series=Cedar&value=-10&since={first}&until={last}")
    page.get_by_role("link", name="Find a series").click()
    page.get_by_role("link", name="Birch").click()
    expect(both).to_contain_text("for Birch")
    expect(both.locator(".tile").first).to_contain_text(f"{first[:10]} to {last[:10]}")
    rows = chain_client.get(f"{chain.API}/forecast?series=Birch").json()["items"]
    planned = figure(both.locator(".tile strong").first.inner_text())
    assert planned == pytest.approx(rows[1]["forecast"] + rows[2]["forecast"], abs=0.05)
    page.get_by_label("Value").fill("-150")
    page.keyboard.press("Enter")
    expect(both.get_by_role("alert")).to_contain_text("has never been negative")


def test_rankings_start_with_the_worst(chain_page):
    def column(title, place):
        cells = place.locator(f"td[data-title='{title}']").all_inner_texts()
        return [figure(text.split("\n")[0]) for text in cells]

    page = chain_page
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(f"{CHAIN}/scorecard?all=1&by=series")
    page.get_by_label("Window").select_option("2024-05")
    expect(card(page, "Scorecard")).to_contain_text("2024-05-01 to 2024-05-09")
    split = card(page, "Scorecard").locator("table").last
    for title in ("Total error", "Miss (WAPE)"):
        expect(split.get_by_role("columnheader", name=title)).to_have_attribute(
            "aria-sort", "descending"
        )
        ours = column(title, split.locator("tr", has_text="robustcast"))
        assert (len(ours), ours) == (len(chain.REGIONS), sorted(ours, reverse=True))
        assert_fits(page)
        split.get_by_role("link", name="Miss (WAPE)").click()
    tab(page, "Series")
    page.get_by_role("link", name="Recent error").click()
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Recent error")
    errors = column("Recent error", page)
    assert errors == sorted(errors, reverse=True)
    assert_fits(page)


def test_a_rollback_that_waits_can_be_cancelled_and_a_pin_shows_while_it_lasts(
    page, client, filled
):
    dialog, busy = page.locator("dialog"), lock_name(STREAM, Job.REFIT)
    page.clock.install()
    page.goto(f"{STREAM_PAGE}/models")
    with filled.lock(busy):
        page.get_by_role("button", name="Roll back to v1").click()
        dialog.get_by_role("button", name="Roll back").click()
        page.clock.pause_at(datetime.now(UTC).replace(year=2100))
        expect(dialog).to_contain_text("Waiting for a running refit")
        dialog.get_by_role("button", name="Cancel").click()
    page.clock.run_for(5000)
    page.clock.resume()
    with filled.lock(busy):
        card(page, "Live version").get_by_role("button", name="Pin").click()
        dialog.get_by_role("button", name="Pin").click()
        expect(dialog).to_contain_text("Waiting for a running refit")
    expect(card(page, "Live version")).to_contain_text("Pinned: It was live already.")
    assert [len(m["events"]) for m in client.get(f"{API}/models").json()["items"]] == [2, 1]
    client.post(f"{API}/rollback").raise_for_status()
    page.goto("/")
    expect(card(page, "Streams")).to_contain_text("Pinned to v1")
    client.post(f"{API}/release").raise_for_status()
    page.goto(STREAM_PAGE)
    expect(card(page, "Forecast table")).to_contain_text("by model v1")
    expect(page.locator("main")).not_to_contain_text("pinned", ignore_case=True)


def test_a_version_with_a_shorter_horizon_comes_with_a_warning(page, config):
    config.streams[STREAM] = config.streams[STREAM].model_copy(update={"horizon": 2 * HORIZON})
    page.goto(f"{STREAM_PAGE}/models")
    page.get_by_role("button", name="Roll back to v1").click()
    expect(page.locator("dialog")).to_contain_text("Version 1 forecasts only 24 hours ahead")
    page.locator("dialog").get_by_role("button", name="Roll back").click()
    expect(page.locator(".banner")).to_contain_text("Version 1 forecasts only 24 hours ahead")
    expect(page.locator("main header").first).to_contain_text("24 hours ahead")


def test_idle_runs_look_idle_and_a_failure_has_its_next_try(page, filled, config):
    run_cycle(filled, config)
    page.goto(f"{STREAM_PAGE}/runs")
    outcomes = page.locator("[data-title=Outcome]")
    expect(outcomes.nth(1)).to_have_text("nothing new")
    expect(outcomes.nth(2)).to_have_text("nothing new")
    expect(outcomes.nth(5)).to_have_text("forecast #2")
    with filled.write() as connection:
        runs.record(
            connection, STREAM, "ingest", ORIGIN, started_at=ORIGIN, seconds=1, error="Gone"
        )
    page.get_by_role("link", name="Failures").click()
    expect(outcomes).to_have_count(1)
    expect(outcomes).to_contain_text("next try", ignore_case=True)


def test_a_late_acknowledgement_is_told_so_and_the_focus_stays(page, client):
    page.goto("/#/incidents?show=open")
    incident = page.get_by_role("article").filter(has_text="Relation changed")
    incident.get_by_role("button", name="Silence").press("Enter")
    page.keyboard.press("Enter")
    expect(incident.get_by_role("button", name="End silence")).to_be_focused()
    incident.get_by_role("button", name="Acknowledge").press("Enter")
    [found] = client.get("/api/incidents?kind=invariance_rejected").json()["items"]
    client.post(f"/api/incidents/{found['id']}/acknowledge", json={"by": "days"})
    page.keyboard.type("nights\n")
    expect(page.locator("dialog")).to_contain_text("days had already acknowledged it")


@pytest.fixture
def read_only(monkeypatch):
    monkeypatch.setenv("ROBUSTCAST_READ_TOKEN", READ_TOKEN)


def test_no_write_token_is_asked_for_where_none_exists(read_only, page):
    page.goto(f"{STREAM_PAGE}/models")
    page.get_by_label("Token").press_sequentially(f"{READ_TOKEN}\n")
    page.get_by_role("button", name="Roll back to v1").click()
    page.locator("dialog").get_by_role("button", name="Roll back").click()
    expect(page.locator("dialog")).to_contain_text("read-only")
    expect(page.get_by_label("Write token")).to_have_count(0)
