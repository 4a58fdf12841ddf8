"""The dashboard in headless Chromium, against a real server."""

import re

import polars as pl
import pytest
from playwright.sync_api import expect
from sqlalchemy import text
from starlette.responses import HTMLResponse

from robustcast_services.store.database import Store
from robustcast_services.store.upkeep.backup import restore
from robustcast_services.web.app import create_app
from tests.services.web.screen import (
    STREAM_PAGE,
    assert_drawn,
    assert_fits,
    assert_sound,
    card,
    figure,
    on_each_screen,
    tab,
)
from tests.services.web.world import (
    API,
    BROKEN,
    FIRST_ORIGIN,
    ORIGIN,
    PRICE,
    SHOPS,
    STREAM,
    configure,
    serving,
)


def test_from_the_overview_to_the_cause(page, client):
    page.goto("/")
    expect(card(page, "Streams").locator("tbody a")).to_have_text([STREAM, "idle"])
    worst = card(page, "Series to look at first").get_by_role("link").first
    expect(worst).to_have_text(BROKEN)

    worst.click()
    assert_drawn(page, "Forecast against actual")
    assert_drawn(page, "Errors over time")
    expect(page.locator(".banner").last).to_contain_text(f"The effect of {PRICE} on {BROKEN}")
    plot = card(page, "Forecast against actual").locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] - 1, "y": 50})
    last = client.get(f"{API}/forecast", params={"series": BROKEN}).json()["items"][-1]
    # The data's own clock, although the browser is in New Zealand.
    expect(plot.locator(".tip b")).to_have_text(f"{ORIGIN:%Y-%m-%d} 23:00")
    shown = figure(plot.locator(".tip span").nth(1).inner_text())
    assert shown == pytest.approx(last["forecast"], abs=0.05)

    tab(page, "Invariance")
    assert_drawn(page, "What still holds")
    *_, icp = client.get(f"{API}/invariance").json()["items"]
    expect(card(page, "Invariant causal prediction")).to_contain_text(icp["summary"])

    tab(page, "Incidents")
    page.get_by_role("link", name="Relation changed").click()
    expect(card(page, "What changed")).to_contain_text(PRICE)
    page.get_by_role("link", name="See it in the chart").click()
    expect(page.get_by_label("Date")).not_to_be_empty()
    assert_sound(page)


@on_each_screen
def test_every_view_fits_and_can_be_read(page, size, scheme):
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)
    views = {"/#/": "Streams", "/#/incidents/1": "Series", "/#/runs": "Newest first"}
    views |= {
        f"{STREAM_PAGE}/summary": "Errors over time",
        f"{STREAM_PAGE}/invariance": "What still holds",
        f"{STREAM_PAGE}/series": "Series",
        f"{STREAM_PAGE}/models": "Live version",
        f"{STREAM_PAGE}/incidents": "Open first, then newest",
    }
    for address, title in views.items():
        page.goto(address)
        expect(card(page, title)).to_be_visible()
        assert_fits(page)


def test_on_postgresql_the_screen_and_its_downloads_show_what_is_stored(
    browser, postgres, filled_file, tmp_path
):
    config = configure(postgres.new_database())
    with Store(config.store) as store:
        restore(store, filled_file)
        with store.read() as connection:
            stored = "SELECT forecast FROM forecasts WHERE issue_id = 2 AND series = '007'"
            forecast = connection.scalars(text(f"{stored} ORDER BY step")).all()
            total = connection.scalar(
                text("SELECT sum(forecast) FROM forecasts WHERE issue_id = 2")
            )
            share = connection.scalar(
                text(
                    "SELECT avg((actual BETWEEN lo_80 AND hi_80)::int) FROM scored_forecasts "
                    f"WHERE series = '007' AND time >= '{FIRST_ORIGIN}+00'"
                )
            )
        with serving(create_app(store, config)) as address, browser.new_context() as context:
            page = context.new_page()
            page.goto(f"{address}{STREAM_PAGE}?series=007")
            tile = page.locator(".tile", has_text="In the 80% band")
            expect(tile.locator("strong")).to_have_text(f"{share:.0%}")
            expect(tile).to_contain_text(f"{FIRST_ORIGIN:%Y-%m-%d};")
            table = card(page, "Forecast table")
            cells = table.locator("[data-title=Mean]").all_inner_texts()
            assert list(map(figure, cells)) == pytest.approx(forecast, abs=0.05)
            for button, name in (("CSV", "f.csv"), ("Workbook", "f.xlsx")):
                with page.expect_download() as saving:
                    table.get_by_role("button", name=button).click()
                saving.value.save_as(tmp_path / name)
            page.get_by_label("Series").select_option("All series")
            expect(page.locator(".scope h2")).to_have_text("All 3 series")
            shown = re.search(r": ([\d,.]+)\.", table.locator(".footnote").inner_text())[1]
            assert figure(shown) == pytest.approx(total, abs=0.5)
    book = pl.read_excel(tmp_path / "f.xlsx")
    assert book["series", "time"].row(0) == ("007", ORIGIN)
    assert book["forecast"].to_list() == pytest.approx(forecast)
    assert pl.read_csv(tmp_path / "f.csv")["forecast"].to_list() == forecast


def test_one_scope_is_named_and_kept_in_the_address_and_across_tabs(page):
    page.goto(STREAM_PAGE)
    expect(page.locator(".scope h2")).to_have_text(BROKEN)
    assert "series=" in page.url
    page.get_by_label("Series").select_option("007")
    expect(card(page, "Errors over time")).to_contain_text("for 007")
    tab(page, "Models")
    expect(card(page, "Live version")).to_be_visible()
    tab(page, "Summary")
    expect(page.locator(".scope h2")).to_have_text("007")


def test_a_past_day_opens_from_the_errors_and_by_its_date(page):
    page.goto(STREAM_PAGE)
    errors = card(page, "Errors over time").locator(".u-over")
    errors.hover(position={"x": 300, "y": 50})
    day = errors.locator(".tip b").inner_text()
    errors.click(position={"x": 300, "y": 50})
    expect(page.get_by_label("Date")).to_have_value(day)
    expect(card(page, "Forecast against actual")).to_contain_text("No forecast of this date")
    issued = f"{FIRST_ORIGIN:%Y-%m-%d}"
    page.get_by_label("Date").fill(issued)
    expect(card(page, "Forecast table").locator("td").first).to_have_text(f"{issued} 00:00")
    expect(card(page, "Forecast table")).to_contain_text("#1, issued")


def test_series_are_searched_while_typing_and_sorted(page):
    names = card(page, "Series").locator("tbody a")
    page.goto(f"{STREAM_PAGE}/series")
    page.get_by_role("link", name="Series", exact=True).last.click()
    expect(names).to_have_text(sorted(SHOPS))
    expect(page.get_by_role("columnheader").first).to_have_attribute("aria-sort", "ascending")
    page.get_by_role("searchbox").press_sequentially("100% z")
    expect(names).to_have_text([SHOPS[2]])
    page.keyboard.type("zz")
    expect(card(page, "Series")).to_contain_text("every word of “100% zzz”")


def test_a_refresh_keeps_focus_scroll_selection_and_tooltip(page):
    state = "[document.activeElement.textContent, scrollY, `${getSelection()}`]"
    page.goto(f"{STREAM_PAGE}?series=007")
    errors = card(page, "Errors over time").locator(".u-over")
    page.get_by_role("link", name="Log").focus()
    page.locator("h1 bdi").evaluate("title => getSelection().selectAllChildren(title)")
    errors.hover()
    before, tip = page.evaluate(state), errors.locator(".tip b").inner_text()
    assert all(before)
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Log")).to_have_attribute("aria-current", "true")
    page.locator("footer span").evaluate("stamp => (stamp.firstChild.data = '')")
    page.clock.set_fixed_time(ORIGIN)
    page.evaluate("dispatchEvent(new Event('refresh'))")
    expect(page.locator("footer")).to_contain_text("Updated")
    assert page.evaluate(state) == before
    expect(errors.locator(".tip")).to_be_visible()
    expect(errors.locator(".tip b")).to_have_text(tip)


def test_numbers_and_times_are_written_as_the_data_calls_for(page):
    page.goto("/")
    written = page.evaluate("""async () => {
        const { resolving, period } = await import("./static/format.js");
        return [
            resolving([1.05743 - 1.05609])(1.05676),
            resolving([840])(35930.4),
            period({ period: "quarter" }, "2017-10-01T00:00:00"),
            period({ period: "minute" }, "2025-03-01T00:00:00Z"),
            period({ period: "minute" }, "2025-10-26T02:00:00+01:00"),
        ];
    }""")
    assert written == [
        "1.05676",
        "35,930",
        "2017 Q4",
        "2025-03-01 00:00 UTC",
        "2025-10-26 02:00 UTC+01:00",
    ]


def test_empty_and_error_states(page):
    for view, words in {
        "streams/idle": "No data yet",
        "streams/idle/invariance": "Too little evidence",
        "streams/idle/what_if": "Nothing to vary",
        "streams/idle/why": "No forecast yet",
        "streams/idle/scorecard": "No forecast yet",
        "streams/idle/series": "No series yet",
        "streams/idle/incidents": "No incidents",
        "streams/idle/models": "No model yet",
        "streams/idle/runs": "Nothing has run yet",
    }.items():
        page.goto(f"/#/{view}")
        expect(page.locator("main")).to_contain_text(words)
        expect(page.get_by_role("alert")).to_have_count(0)
    page.goto("/#/incidents/999")
    expect(page.get_by_role("alert")).to_contain_text("There is no incident 999.")

    for view in ("incidents/abc", "runs?offset=x"):
        page.goto(f"/#/{view}")
        expect(page.get_by_role("alert")).to_contain_text("There is no such page.")
    page.goto(f"{STREAM_PAGE}/series?offset=50")
    expect(card(page, "Series")).to_contain_text("past the last page")

    page.route("**/chart?*", lambda route: route.abort())
    page.goto(STREAM_PAGE)
    expect(card(page, "Forecast against actual")).to_contain_text("does not answer")
    assert_drawn(page, "Errors over time")
    page.unroute("**/chart?*")
    page.get_by_role("button", name="Try again").click()
    assert_drawn(page, "Forecast against actual")


def test_under_a_proxy_s_prefix(browser, filled, config):
    app = create_app(filled, config)

    async def proxy(scope, receive, send):
        if scope["type"] == "http" and scope["path"].startswith("/forecasts/"):
            await app(scope | {"path": scope["path"].removeprefix("/forecasts")}, receive, send)

    with serving(proxy) as address, browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{address}/forecasts{STREAM_PAGE}")
        assert_drawn(page, "Forecast against actual")


def test_a_page_from_another_origin_can_neither_read_nor_change(browser, client):
    async def other_site(scope, receive, send):
        if scope["type"] == "http":
            await HTMLResponse("<p>Another site")(scope, receive, send)

    [incident] = client.get("/api/incidents?kind=invariance_rejected").json()["items"]
    path = f"/api/incidents/{incident['id']}"
    attempts = """async url => {
        await fetch(`${url}/acknowledge`, { method: "POST", mode: "no-cors" }).catch(() => null);
        return fetch(url).then(reply => reply.text(), () => "unreadable");
    }"""
    with serving(other_site) as address, browser.new_context() as context:
        page = context.new_page()
        page.goto(address)
        assert page.evaluate(attempts, f"{client.base_url}{path}") == "unreadable"
        assert client.get(path).json()["status"] == "open"
        # The same script does get through from the service's own page.
        page.goto(str(client.base_url))
        assert "acknowledged" in page.evaluate(attempts, f"{client.base_url}{path}")
    assert client.get(path).json()["status"] == "acknowledged"
