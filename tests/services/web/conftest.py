import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from robustcast_services.store.database import Store
from tests.services.web import chain
from tests.services.web.world import READ_TOKEN, WRITE_TOKEN, configure, connected, fill


@pytest.fixture(scope="session")
def filled_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("web") / "robustcast.db"
    config = configure(f"sqlite:///{file}")
    with Store(config.store) as store, connected(store, config) as client:
        fill(client, store, config)
    return file


@pytest.fixture
def config(filled_file, tmp_path):
    return configure(f"sqlite:///{shutil.copy(filled_file, tmp_path)}")


@pytest.fixture
def filled(config):
    """A store of this test's own, after two cycles."""
    with Store(config.store) as store:
        yield store


@pytest.fixture
def client(filled, config):
    with connected(filled, config) as opened:
        yield opened


@pytest.fixture
def tokens(monkeypatch):
    """Ask for it before `client`."""
    monkeypatch.setenv("ROBUSTCAST_READ_TOKEN", READ_TOKEN)
    monkeypatch.setenv("ROBUSTCAST_WRITE_TOKEN", WRITE_TOKEN)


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
    yield from watched_page(browser, client)


@pytest.fixture
def chain_page(browser, chain_client):
    yield from watched_page(browser, chain_client)


def watched_page(browser, client):
    """Afterwards: no script failed, no policy was broken, and nothing came from elsewhere."""
    address, faults = str(client.base_url), []
    with browser.new_context(base_url=address, timezone_id="Pacific/Auckland") as context:
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        opened.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        yield opened
    assert not faults


@pytest.fixture(scope="session")
def chain_client(tmp_path_factory):
    """Shared, so its tests change nothing."""
    config = chain.configure(f"sqlite:///{tmp_path_factory.mktemp('chain')}/robustcast.db")
    with Store(config.store) as store, connected(store, config) as client:
        chain.fill(client, store, config)
        yield client
