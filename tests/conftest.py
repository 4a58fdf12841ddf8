import gc
import os
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from rigs.postgres import Postgres, find_binaries

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the cases marked slow")


def pytest_collection_modifyitems(config, items):
    kept, left, cases = [], [], Counter()
    for item in items:
        slow, test = item.get_closest_marker("slow"), item.nodeid.partition("[")[0]
        cases[test] += 1
        is_left = slow and cases[test] > slow.kwargs.get("keep", 0)
        (left if is_left and not config.getoption("slow") else kept).append(item)
    config.hook.pytest_deselected(items=left)
    items[:] = kept


def pytest_collection_finish():
    """Otherwise every full collection of garbage walks all the tests and libraries."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference outputs beside the checkout."""
    if not SHARED.is_dir():
        if os.environ.get("CI") == "true":
            pytest.fail(f"{SHARED} is missing")
        pytest.skip("needs the real data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def postgres():
    if not (find_binaries() and find_spec("psycopg")):
        reason = "needs PostgreSQL's server (Debian: postgresql) and the `postgres` extra"
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason)
    with Postgres() as server:
        yield server
