"""The planner's views in headless Chromium: what is on screen is what the API and the files say."""

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.services.web.chain import API, DAYS, day
from tests.services.web.screen import assert_drawn, assert_fits, card, figure, on_each_screen, tab

CHAIN = "/#/streams/chain"


@pytest.fixture
def page(chain_page):
    return chain_page


@pytest.fixture
def ask(chain_client):
    return lambda path, **query: chain_client.get(API + path, params=query).json()


def column(place, title):
    cells = place.locator(f"td[data-title='{title}']")
    expect(cells.first).to_be_visible()
    return [figure(text) for text in cells.all_inner_texts()]


@on_each_screen
@pytest.mark.slow(keep=1)
def test_each_view_fits_and_can_be_read(page, size, scheme):
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)
    for view, words in {
        "summary?series=South / total&quantiles=5, 99&exceeds=500": "Chance above 500",
        "what_if?all=1&value=-10": "Largest differences",
        "why?all=1": "Largest moves",
        "scorecard?all=1&by=series": "By series",
    }.items():
        page.goto(f"{CHAIN}/{view}")
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator(".working")).to_have_count(0)
        assert_fits(page)


def test_down_the_hierarchy_to_chosen_quantiles_and_their_download(page, ask, tmp_path):
    page.goto(f"{CHAIN}?all=1")
    card(page, "Totals").get_by_role("link", name="North / total").click()
    card(page, "Totals").get_by_role("link", name="Birch").click()
    trail = page.get_by_role("navigation", name="Hierarchy").get_by_role("link")
    expect(trail).to_have_text(["total", "North / total"])
    table = card(page, "Forecast table")
    table.get_by_role("link", name="Running total").click()
    expect(table).to_contain_text("Up to")
    table.get_by_label("Quantiles").fill("2.5, 99")
    page.keyboard.press("Enter")
    query = {"series": "Birch", "quantiles": "0.025,0.99", "cumulative": True}
    rows = pl.DataFrame(ask("/forecast", **query)["items"])
    for title, name in (
        ("99% quantile", "q_0.99"),
        ("2.5% quantile", "q_0.025"),
        ("Mean", "forecast"),
    ):
        assert column(table, title) == pytest.approx(rows[name].to_list(), abs=0.05)
    with page.expect_download() as saving:
        table.get_by_role("button", name="CSV").click()
    saving.value.save_as(tmp_path / "f.csv")
    assert pl.read_csv(tmp_path / "f.csv")["q_0.99"].to_list() == rows["q_0.99"].to_list()

    page.get_by_label("Date").fill(f"{day(DAYS - 12):%Y-%m-%d}")
    expect(table.get_by_role("alert")).to_contain_text("This is as issued")
    sold = ask("/timeline", series="Birch", periods=12)["items"][:7]
    assert column(table, "Actual") == pytest.approx([row["actual"] for row in sold], abs=0.05)
    table.get_by_label("Quantiles").fill("150")
    page.keyboard.press("Enter")
    expect(table.get_by_role("alert")).to_contain_text("in per cent")


def test_a_what_if_is_entered_and_kept_in_the_address(page, ask):
    page.goto(f"{CHAIN}/what_if?series=Cedar")
    page.get_by_label("How").select_option("Add")
    page.get_by_label("From").select_option(f"{day(DAYS + 5):%Y-%m-%d}")
    page.get_by_label("Value").fill("2")
    page.get_by_role("button", name="Compare").click()
    both = card(page, "Both forecasts")
    assert_drawn(page, "Both forecasts")
    change = {"covariate": "price", "how": "add", "value": 2, "since": day(DAYS + 5).isoformat()}
    effect = ask("/what-if", series="Cedar", **change)
    expected = [row["difference"] for row in effect["items"]]
    assert column(both, "Difference") == pytest.approx(expected, abs=0.05)
    page.reload()
    shown = [figure(both.locator(".tile strong").nth(k).inner_text()) for k in range(4)]
    changed = [sum(row[key] for row in effect["items"][5:]) for key in effect["total"]]
    assert shown == pytest.approx([*changed, effect["total"]["difference"]], abs=0.05)

    page.get_by_label("Covariate").select_option("display")
    expect(both).to_have_count(0)
    page.get_by_label("Set to").select_option("window")
    expect(both).to_contain_text("shelf → window")


def test_a_slow_answer_holds_nothing_up_and_arrives_by_itself(page, ask):
    held = []
    page.route("**/change?*", lambda route: held.append(route))
    page.goto(f"{CHAIN}?series=Birch")
    page.get_by_role("link", name="Why this forecast?").click()
    moved = card(page, "Why did it move?")
    expect(moved).to_contain_text("Working it out")
    expect(card(page, "The methods that it blends")).to_contain_text("the column vendor")
    [request] = held
    request.continue_()
    total = ask("/forecasts/4/change", series="Birch")["total"]
    keys = ("before", "new_observations", "revisions", "covariates", "refit", "after")
    assert column(moved, "Sum of the means") == pytest.approx([total[k] for k in keys], abs=0.05)
    expect(moved).to_contain_text("1 value of price changed in the plan")
    page.unroute("**/change?*")
    page.get_by_label("Against").select_option("1")
    expect(moved).to_contain_text("share no period")


def test_the_scorecard_says_why_it_lacks_a_watched_forecast(page):
    def as_watched(route):
        reply = route.fetch().json()
        route.fulfill(json=reply | {"items": [s | {"watch": "late"} for s in reply["items"]]})

    page.route("**/api/streams?*", as_watched)
    page.goto(f"{CHAIN}/scorecard?all=1")
    expect(card(page, "Scorecard")).to_contain_text("late is not scored here")


def test_the_scorecard_names_its_window_and_scope(page, ask):
    page.goto(f"{CHAIN}?all=1")
    tab(page, "Scorecard")
    scores = card(page, "Scorecard")
    window = f"{day(DAYS - 12):%Y-%m-%d} to {day(DAYS - 1):%Y-%m-%d}"
    expect(scores).to_contain_text(f"{window}, for 4 series: 3 forecasts")
    expected = [row["wape"] for row in ask("/scorecard")["items"]]
    assert column(scores, "Miss (WAPE)") == pytest.approx(expected, abs=0.05)
    page.get_by_label("Split by").select_option("level")
    levels = scores.locator("td[data-title=Level]")
    expect(levels).to_have_text([name for name in ("total", "region", "series") for _ in range(3)])
