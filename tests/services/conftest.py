import shutil

import pytest

from robustcast_services.store.database import Store


@pytest.fixture(autouse=True)
def files_are_finished(monkeypatch):
    """Tests pull a file as soon as they have written it, and need not wait for a writer."""
    monkeypatch.setattr("robustcast_services.ingestor.files.writing.QUIET_SECONDS", 0)


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    """The address of an empty database, once for each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/robustcast.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(store_url):
    with Store(store_url) as opened:
        yield opened


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    """An empty store's file, which is quicker to copy than to make."""
    file = tmp_path_factory.mktemp("migrated") / "robustcast.db"
    Store(f"sqlite:///{file}").close()
    return file


@pytest.fixture
def sqlite_store(tmp_path, migrated):
    """For tests in which the kind of database does not matter."""
    shutil.copy(migrated, tmp_path)
    with Store(f"sqlite:///{tmp_path}/robustcast.db") as opened:
        yield opened
