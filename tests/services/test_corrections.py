from datetime import timedelta

import polars as pl
import pytest

from robustcast_services.monitor.delivery import deliver
from robustcast_services.store.monitoring import incidents
from tests.services.alerts.servers import Inbox
from tests.services.alerts.world import configure
from tests.services.shops import Shops, day, export, sales

SALES = sales(days=120)


def faulty(*days):
    hit = pl.col("day").is_in([day(number) for number in days]) & (pl.col("shop") == "000")
    return SALES.with_columns(price=pl.when(hit).then(-9999.0).otherwise("price"))


@pytest.fixture
def inbox():
    with Inbox() as server:
        yield server


@pytest.fixture
def shops(sqlite_store, tmp_path, inbox):
    shops = Shops(sqlite_store, tmp_path)
    notifiers = configure({"kind": "webhook", "url": inbox.url}).notifiers
    shops.config = shops.config.model_copy(update={"notifiers": notifiers})
    shops.run(export(SALES, 100))
    shops.run(export(faulty(100), 101))
    return shops


def look(shops, days_later):
    deliver(shops.store, shops.config, shops.now() + timedelta(days=days_later))
    with shops.store.read() as connection:
        [fault] = incidents.history(connection, kind="data_fault")
    return fault


def test_a_corrected_fault_says_so_and_sends_no_reminder(shops, inbox):
    shops.run(export(faulty(100).with_columns(pl.col("visits") + 1), 101))
    assert "corrected. Nothing more" not in look(shops, 0).message
    for days in range(101, 107):
        shops.run(export(SALES, days))
        fault = look(shops, days - 99)
        assert fault.resolved_at or "corrected. Nothing more" in fault.message
    assert inbox.events == ["opened", "resolved"]


def test_a_fault_that_goes_on_after_a_correction_is_reported_again(shops, inbox):
    first = look(shops, 0)
    shops.run(export(SALES, 101))
    shops.run(export(faulty(*range(101, 108, 2)), 108))
    assert look(shops, 7).message == first.message
    assert inbox.events == ["opened", "reminder"]
