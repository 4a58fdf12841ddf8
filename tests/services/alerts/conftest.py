import pytest

from tests.services.alerts.servers import Inbox
from tests.services.alerts.world import configure


@pytest.fixture
def inbox():
    with Inbox() as server:
        yield server


@pytest.fixture
def config(inbox):
    """One stream, which pages `inbox`."""
    return configure({"kind": "webhook", "url": inbox.url})
