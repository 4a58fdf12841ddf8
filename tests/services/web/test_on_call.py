"""What the person on call sees and does, in headless Chromium."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from robustcast_services.monitor import lifecycle
from robustcast_services.monitor.delivery import deliver
from robustcast_services.store import runs
from robustcast_services.store.monitoring import incidents, risk
from tests.services.alerts.servers import Alertmanager, Inbox
from tests.services.web.screen import PHONE, STREAM_PAGE, card, figure
from tests.services.web.world import (
    API,
    BROKEN,
    FIRST_ORIGIN,
    READ_TOKEN,
    STREAM,
    WRITE_TOKEN,
    configure,
    run_cycle,
)


def the_break(page):
    return page.get_by_role("article").filter(has_text="Relation changed")


def test_a_phone_and_a_keyboard_acknowledge_after_a_wrong_token(tokens, page):
    def enter(words):
        page.keyboard.type(words)
        page.keyboard.press("Enter")

    page.set_viewport_size(PHONE)
    page.goto("/#/incidents?show=open")
    page.get_by_label("Token").press_sequentially("not-the-token\n")
    expect(page.locator("form")).to_contain_text("not accepted")
    page.get_by_label("Token").fill(READ_TOKEN)
    page.keyboard.press("Enter")
    button, dialog = (
        the_break(page).get_by_role("button", name="Acknowledge"),
        page.locator("dialog"),
    )
    expect(button).to_be_visible()
    for _ in range(30):
        page.keyboard.press("Tab")
        if button.evaluate("button => button === document.activeElement"):
            break
    page.keyboard.press("Enter")
    enter("ops")
    expect(dialog).to_contain_text("Changes need the write token")
    enter("a-wrong-token")
    expect(dialog).to_contain_text("not accepted")
    page.keyboard.press("Escape")
    page.reload()
    expect(the_break(page).locator(".badge").first).to_have_text("Open")

    button.press("Enter")
    enter("ops")
    expect(dialog.get_by_label("Write token")).to_be_focused()
    enter(WRITE_TOKEN)
    expect(the_break(page).locator(".badge").first).to_have_text("Acknowledged")
    expect(the_break(page)).to_contain_text("acknowledged by ops on ")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page.get_by_role("link", name="idle")).to_have_count(0)


def test_a_silence_is_chosen_with_the_arrows_and_reaches_alertmanager(
    page, filled, config, tmp_path, monkeypatch
):
    def silences():
        assert deliver(filled, config, datetime.now(UTC)).errors == []
        found = manager.client.get("/api/v2/silences").json()
        active = [each for each in found if each["status"]["state"] == "active"]
        return [datetime.fromisoformat(each["endsAt"]) - datetime.now(UTC) for each in active]

    monkeypatch.setattr(lifecycle, "RESEND_EVERY", timedelta(0))
    with Inbox() as inbox, (manager := Alertmanager(tmp_path, inbox)).run():
        config = configure(config.store, notifiers=[{"kind": "alertmanager", "url": manager.url}])
        page.goto("/#/incidents?show=open")
        the_break(page).get_by_role("button", name="Silence").press("Enter")
        page.keyboard.press("ArrowDown")
        expect(page.get_by_label("8 hours")).to_be_checked()
        assert silences() == []
        page.keyboard.press("Enter")
        expect(the_break(page).locator(".badge").first).to_have_text("Silenced")
        [left] = silences()
        assert timedelta(hours=7.9) < left <= timedelta(hours=8)
        assert manager.states() == ["suppressed"]
        the_break(page).get_by_role("button", name="End silence").click()
        page.keyboard.press("Enter")
        expect(the_break(page).locator(".badge").first).to_have_text("Open")
        assert silences() == []


def test_a_page_that_reached_nobody_is_loud_until_it_arrives(page, filled, config):
    loud = page.locator(".banner", has_text="Nobody was told")
    page.goto("/")
    expect(loud).to_be_visible()
    expect(the_break(page)).to_contain_text("no notifier covers this stream")
    with Inbox() as inbox:
        config = configure(config.store, notifiers=[{"kind": "webhook", "url": inbox.url}])
        inbox.replies = [(403, "", {})]
        deliver(filled, config, datetime.now(UTC))
        page.reload()
        expect(the_break(page)).to_contain_text("no message about it has been delivered")
        expect(loud).to_be_visible()
        deliver(filled, config, datetime.now(UTC) + timedelta(days=1))
    page.reload()
    expect(the_break(page)).to_contain_text("page delivered")
    expect(page.locator("main")).not_to_contain_text("Nobody was told")


def test_a_service_that_hangs_leaves_a_page_that_says_so(page):
    hung = []
    page.clock.install()
    page.goto("/")
    the_break(page).get_by_role("button", name="Silence").click()
    page.route("**/api/**", lambda route: hung.append(route))
    with page.expect_request("**/api/streams?*"):
        page.clock.run_for(30_000)
    page.clock.run_for(10_000)
    expect(page.locator("main > .banner")).to_contain_text("not current")
    expect(page.locator("main > .banner")).to_contain_text("did not answer in 10 seconds")
    expect(page.locator(".dot:not(.plain)")).to_have_count(0)
    expect(the_break(page)).to_be_visible()
    page.unroute("**/api/**")
    page.clock.run_for(25_000)
    expect(page.locator("main > .banner")).to_have_count(0)
    expect(page.locator("dialog")).to_be_visible()


def test_rollback_and_release_ask_first(page, client, filled, config):
    live, dialog = card(page, "Live version"), page.locator("dialog")
    page.goto(f"{STREAM_PAGE}/models")
    page.get_by_role("button", name="Roll back to v1").click()
    dialog.get_by_role("button", name="Cancel").click()
    assert client.get(API).json()["model"]["version"] == 2
    page.get_by_role("button", name="Roll back to v1").click()
    dialog.get_by_role("button", name="Roll back").click()
    expect(live.locator(".badge")).to_have_text(["Live", "Pinned"])
    assert client.get(API).json()["forecast"]["model_version"] == 1
    run_cycle(filled, config)
    page.goto(STREAM_PAGE)
    expect(page.locator(".tile", has_text="Live model")).to_have_text("Live modelv1pinned")
    page.goto(f"{STREAM_PAGE}/models")
    expect(card(page, "All versions").locator(".badge")).to_have_text(
        ["Replaced", "Live", "Pinned"]
    )
    live.get_by_role("button", name="Release").click()
    dialog.get_by_role("button", name="Release").click()
    expect(live.locator(".badge")).to_have_text(["Live"])
    expect(live).to_contain_text("v1")
    expect(card(page, "All versions").locator("tbody")).not_to_contain_text("is pinned")


def test_an_incident_about_the_level_marks_that_row_from_its_onset(page, client, filled):
    with filled.write() as connection:
        [found] = incidents.history(connection, kind="invariance_rejected")
        incidents.change(connection, found, variables=[], since=found.opened - timedelta(days=30))
    rows = [row["variable"] for row in client.get(f"{API}/evidence").json()["items"]]
    page.goto(f"{STREAM_PAGE}/invariance")
    cells = card(page, "What still holds").locator(".u-over")
    box = cells.bounding_box()
    for variable, share, marked in ((None, 0.85, 1), (None, 0.5, 0), ("rain", 0.85, 0)):
        y = box["height"] * (rows.index(variable) + 0.4) / len(rows)
        cells.hover(position={"x": box["width"] * share, "y": y})
        expect(cells.locator(".tip b")).to_contain_text(variable or "(level)")
        expect(cells.locator(".tip").get_by_text("Incident")).to_have_count(marked)


def test_the_invariance_view_agrees_with_the_open_incident(page, client, filled):
    with filled.write() as connection:
        connection.execute(risk.invariance_evidence.update().values(series="007"))
    [incident] = client.get("/api/incidents?kind=invariance_rejected").json()["items"]
    *_, calm = client.get(f"{API}/invariance").json()["items"]
    page.goto(f"{STREAM_PAGE}/invariance")
    cells = card(page, "What still holds").locator(".u-over")
    cells.hover(position={"x": cells.bounding_box()["width"] * 0.99, "y": 10})
    expect(cells.locator(".tip")).to_contain_text(f"Changed in{BROKEN}")
    expect(cells.locator(".tip")).not_to_contain_text("007")
    prediction = card(page, "Invariant causal prediction")
    headings = [
        f"Incident #{incident['id']}: {BROKEN}, since {FIRST_ORIGIN:%Y-%m-%d}",
        f"Before the change, {calm['window']}",
    ]
    expect(prediction.locator("h3")).to_contain_text(headings)
    effects = prediction.locator("tbody tr").first.locator(".figure").all_inner_texts()
    assert list(map(figure, effects)) == pytest.approx([-2, -5], abs=0.4)


def test_the_incident_of_a_departed_stream_has_no_dead_link(page, filled):
    with filled.write() as connection:
        [found] = incidents.history(connection, kind="invariance_rejected")
        incidents.change(connection, found, stream="departed")
    page.goto(f"/#/incidents/{found.id}")
    expect(the_break(page)).to_contain_text("departed")
    expect(page.locator("main a[href*=departed]")).to_have_count(0)


def test_a_watched_forecast_is_named_and_not_called_reconstructed(page):
    def as_watched(route):
        reply = route.fetch().json()
        route.fulfill(json=reply | {"items": [s | {"watch": "theirs"} for s in reply["items"]]})

    page.route("**/api/streams?*", as_watched)
    page.goto(f"{STREAM_PAGE}?at={FIRST_ORIGIN:%Y-%m-%d}")
    expect(page.locator("main")).to_contain_text("errors and incidents describe theirs")
    expect(page.locator("main")).to_contain_text("theirs: the forecast that is watched")
    expect(page.locator("main")).not_to_contain_text("Reconstructed")
    page.goto(f"{STREAM_PAGE}/invariance")
    expect(card(page, "The \N{GREEK SMALL LETTER GAMMA} trade-off")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("The shift around")


def test_the_evidence_map_names_an_open_break_that_has_no_cause(page):
    def without_cause(route):
        reply = route.fetch().json()
        vague = {"variables": [], "closed": None, "details": {"cause": None}}
        route.fulfill(json=reply | {"items": [each | vague for each in reply["items"]]})

    page.route("**/api/incidents?*invariance_rejected*", without_cause)
    page.goto(f"{STREAM_PAGE}/invariance")
    expect(card(page, "What still holds")).to_contain_text("is open, but singles out no cause")


def test_days_that_were_learnt_again_are_not_new_data(page, filled):
    with filled.write() as connection:
        refits = update(runs.runs).filter_by(stream=STREAM, job="refit")
        connection.execute(refits.values(details={"blocks": 5, "relearnt_blocks": 3}))
    page.goto(f"{STREAM_PAGE}/runs")
    expect(page.locator("tbody")).to_contain_text("2 days of new data, 3 days learnt again")
