import shutil

import pytest

from robustcast_services.store.database import Store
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
