"""Effects and stress tests of a live model, over HTTP and in headless Chromium."""

import polars as pl
import pytest
from playwright.sync_api import expect

from robustcast import Forecaster
from tests.services.web import chain
from tests.services.web.chain import API, HORIZON
from tests.services.web.screen import INKED_SHARE, assert_fits, card, figure, on_each_screen, tab


@pytest.fixture
def ask(chain_client):
    return lambda path, **query: (
        chain_client.get(API + path, params=query).raise_for_status().json()
    )


def test_the_live_model_answers_as_the_library_does(ask):
    model = Forecaster(horizon=HORIZON, **chain.COLUMNS).fit(chain.sales())
    effects = model.effects()
    for series, name, members in ((None, "total", 4), ("North / total",) * 2 + (2,)):
        found = pl.DataFrame(ask("/effects", **{"series": series} if series else {})["items"])
        assert found["effect"].to_list() == pytest.approx([-6 * members, 15 * members], rel=0.15)
        expected = effects.filter(series=name)["effect"].to_list()
        assert found["effect"].to_list() == pytest.approx(expected, rel=0.03)
    found = pl.DataFrame(ask("/stress", shift=[9, 2])["items"])
    expected = model.stress(shifts=[2, 9])
    assert found["rmse"].to_list() == pytest.approx(expected["rmse"].to_list(), rel=0.03)


@pytest.mark.parametrize(
    ("path", "status"),
    [("/effects?series=Elm", 404), ("/stress?shift=-1", 422), ("/stress?shift=nan", 422)],
)
def test_bad_questions_are_refused(chain_client, path, status):
    assert chain_client.get(API + path).status_code == status


@on_each_screen
def test_the_view_shows_each_effect_and_its_curve(chain_page, ask, size, scheme):
    page = chain_page
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)
    page.goto("/#/streams/chain?series=Birch")
    tab(page, "Effects")
    cells = card(page, "Effects").locator("td[data-title='Effect']")
    expect(cells).to_have_count(2)
    expected = [row["effect"] for row in ask("/effects", series="Birch")["items"]]
    assert list(map(figure, cells.all_inner_texts())) == pytest.approx(expected, rel=0.01)
    curves = card(page, "Curves").locator("canvas")
    expect(curves).to_have_count(2)
    assert all(each.evaluate(INKED_SHARE) > 0.0002 for each in curves.all())
    expect(card(page, "Stress test")).to_contain_text("9 × as much")
    assert_fits(page)
