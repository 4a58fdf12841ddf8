"""The dashboard in headless Chromium, against a real server."""

import os
import re
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.responses import HTMLResponse

from robustcast_services.web.app import create_app
from tests.services.web.world import (
    API,
    BROKEN,
    ORIGIN,
    PRICE,
    READ_TOKEN,
    STREAM,
    WRITE_TOKEN,
    serving,
)

STREAM_PAGE = f"/#/streams/{quote(STREAM, safe='')}"
INKED_SHARE = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let coloured = 0;
    for (let i = 0; i < data.length; i += 4) coloured += Math.abs(data[i] - data[i + 2]) > 60;
    return coloured / (data.length / 4);
}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        reason = "needs Chromium on the PATH (Debian: chromium)"
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        yield launched
        launched.close()


@pytest.fixture
def page(browser, client):
    """Afterwards: no script failed, no policy was broken, and nothing came from elsewhere."""
    address, faults = str(client.base_url), []
    with browser.new_context(base_url=address, timezone_id="Pacific/Auckland") as context:
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        opened.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        yield opened
    assert not faults


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def tab(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()


def assert_drawn(page, title):
    canvas = card(page, title).locator("canvas")
    expect(canvas).to_be_visible()
    assert canvas.evaluate(INKED_SHARE) > 0.002


def test_from_the_overview_to_the_cause(page, client):
    def assert_sound():
        expect(page.locator("main :is(img, .failure), h1 b, a b, bdi *")).to_have_count(0)
        expect(page.locator("main")).not_to_contain_text(re.compile(r"undefined|NaN|\[object"))

    page.goto("/")
    expect(card(page, "Streams").locator("tbody a")).to_have_text([STREAM, "idle"])
    worst = card(page, "Series to look at first").get_by_role("link").first
    expect(worst).to_have_text(BROKEN)
    assert_sound()

    worst.click()
    assert_drawn(page, "Forecast against actual")
    assert_drawn(page, "Conditional risk")
    expect(page.locator(".banner")).to_contain_text(f"The effect of {PRICE} on {BROKEN}")
    plot = card(page, "Forecast against actual").locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] - 1, "y": 50})
    last = client.get(f"{API}/forecast", params={"series": BROKEN}).json()["items"][-1]
    # The data's own clock, although the browser is in New Zealand.
    expect(plot.locator(".tip b")).to_have_text(f"{ORIGIN:%Y-%m-%d} 23:00")
    shown = float(plot.locator(".tip span").nth(1).inner_text())
    assert shown == pytest.approx(last["forecast"], abs=0.5)
    assert_sound()

    tab(page, "Invariance")
    assert_drawn(page, "What still holds")
    assert_drawn(page, "The γ trade-off")
    [icp] = client.get(f"{API}/invariance", params={"limit": 1}).json()["items"]
    expect(card(page, "Invariant causal prediction")).to_contain_text(icp["summary"])
    assert_sound()

    tab(page, "Series")
    page.get_by_role("searchbox").fill("100%")
    page.keyboard.press("Enter")
    expect(card(page, "Series").get_by_role("link")).to_have_text(["Zürich / 100%"])
    for name, text in (("Models", "Live"), ("Runs", "Succeeded"), ("Incidents", PRICE)):
        tab(page, name)
        expect(page.locator(".card")).to_contain_text(text)
        assert_sound()
    page.get_by_role("link", name="Invariance rejected").click()
    expect(card(page, "What changed")).to_contain_text(PRICE)
    assert_sound()


def test_signing_in_acknowledging_and_silencing(tokens, page, client):
    def enter(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    page.goto("/#/incidents")
    enter("not-the-token")
    expect(page.locator("form")).to_contain_text("not accepted")
    enter(READ_TOKEN)
    incident = page.get_by_role("article").filter(has_text="Invariance rejected")
    incident.get_by_role("button", name="Acknowledge").click()
    expect(incident).to_contain_text("Changes need the write token")
    enter(WRITE_TOKEN)
    expect(incident.locator(".badge")).to_have_text("Acknowledged")
    incident.get_by_label("Silence").select_option("For 8 hours")
    expect(incident.locator(".badge")).to_have_text("Silenced")
    headers = {"Authorization": f"Bearer {READ_TOKEN}"}
    stored = client.get("/api/incidents?kind=invariance_rejected", headers=headers).json()
    assert stored["items"][0]["status"] == "silenced"


def test_empty_and_error_states(page):
    for view, text in {
        "streams/idle": "No data yet",
        "streams/idle/invariance": "Too little evidence",
        "streams/idle/series": "No series yet",
        "streams/idle/incidents": "No incidents",
        "streams/idle/models": "No model yet",
        "streams/idle/runs": "Nothing has run yet",
    }.items():
        page.goto(f"/#/{view}")
        expect(page.locator("main")).to_contain_text(text)
        expect(page.get_by_role("alert")).to_have_count(0)
    page.goto("/#/incidents/999")
    expect(page.get_by_role("alert")).to_contain_text("There is no incident 999.")

    page.route("**/timeline?*", lambda route: route.abort())
    page.goto(STREAM_PAGE)
    expect(card(page, "Forecast against actual")).to_contain_text("does not answer")
    assert_drawn(page, "Conditional risk")
    page.unroute("**/timeline?*")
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
