"""Ways to find things on the dashboard."""

import re
from urllib.parse import quote

from playwright.sync_api import expect

from tests.services.web.world import STREAM

STREAM_PAGE = f"/#/streams/{quote(STREAM, safe='')}"
PHONE = {"width": 390, "height": 800}
INKED_SHARE = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let coloured = 0;
    for (let i = 0; i < data.length; i += 4) coloured += Math.abs(data[i] - data[i + 2]) > 60;
    return coloured / (data.length / 4);
}"""

expect.set_options(timeout=30_000)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def tab(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()


def assert_drawn(page, title):
    canvas = card(page, title).locator("canvas")
    expect(canvas).to_be_visible()
    assert canvas.evaluate(INKED_SHARE) > 0.002


def assert_sound(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    expect(page.locator("main :is(img, .failure), h1 b, a b, bdi *")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text(re.compile(r"undefined|NaN|null|\[object"))


def figure(text):
    return float(text.replace(",", ""))
