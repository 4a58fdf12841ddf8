"""Ways to find things on the dashboard."""

import re
from urllib.parse import quote

import pytest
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
# Whatever sticks out of the window or of a box that scrolls, and each badge's contrast.
LOOKS = """() => {
    const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const light = (colour) => {
        pixel.fillStyle = colour;
        pixel.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
            .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const contrast = (badge) => {
        const { color, backgroundColor } = getComputedStyle(badge);
        const ratio = light(color) / light(backgroundColor);
        return Math.max(ratio, 1 / ratio);
    };
    const boxes = document.querySelectorAll("html, .scroll, .tabs, .banner span, main .name");
    return {
        cut: [...boxes].filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.className),
        contrast: Math.min(21, ...[...document.querySelectorAll(".badge")].map(contrast)),
    };
}"""

expect.set_options(timeout=30_000)

# The width decides what fits and the scheme decides the contrast, so two pairs try all of both.
on_each_screen = pytest.mark.parametrize(
    ("size", "scheme"),
    [(PHONE, "dark"), ({"width": 1440, "height": 900}, "light")],
    ids=["phone", "desktop"],
)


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


def assert_fits(page):
    assert_sound(page)
    looks = page.evaluate(LOOKS)
    assert (page.url, looks["cut"]) == (page.url, [])
    assert looks["contrast"] >= 4.5


def figure(text):
    return float(text.replace(",", "").replace("\N{MINUS SIGN}", "-").removesuffix("%"))
