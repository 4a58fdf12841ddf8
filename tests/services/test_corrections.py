from datetime import timedelta

import polars as pl
import pytest

from rigs.shops import Shops, day, export, sales
from robustcast_services.monitor.delivery import deliver
from robustcast_services.store.monitoring import incidents, risk
from tests.services.alerts.servers import Inbox
from tests.services.alerts.world import configure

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
    """The faults, oldest first, once the messages of that day have been sent."""
    deliver(shops.store, shops.config, shops.now() + timedelta(days=days_later))
    with shops.store.read() as connection:
        return sorted(incidents.history(connection, kind="data_fault"), key=lambda each: each.id)


def test_a_corrected_fault_is_resolved_at_once_and_one_that_comes_back_pages_again(shops, inbox):
    shops.run(export(faulty(100).with_columns(pl.col("visits") + 1), 101))
    assert [fault.resolved_at for fault in look(shops, 0)] == [None]
    shops.run(export(SALES, 101))
    [fault] = look(shops, 2)
    assert fault.resolved_at and "corrected or withdrawn" in fault.message
    shops.run(export(faulty(102), 103))
    assert len(look(shops, 3)) == 2
    assert inbox.events == ["opened", "resolved", "opened"]


def test_a_fault_stays_open_while_any_of_its_values_is_wrong(shops):
    shops.run(export(faulty(100, 101), 102))
    shops.run(export(faulty(101), 102))
    assert [fault.resolved_at for fault in look(shops, 0)] == [None]


def test_a_series_that_comes_back_with_its_rows_is_resolved_at_once(shops, inbox):
    shops.run(export(SALES, 101))
    away = (pl.col("shop") == "001") & (pl.col("day") >= day(101))
    for days in (103, 105):
        shops.run(export(SALES.filter(~away), days))
    assert "has stopped arriving" in look(shops, 0)[-1].message
    shops.run(export(SALES, 105))
    assert [fault.status(shops.now()) for fault in look(shops, 3)] == ["resolved"] * 2
    assert inbox.events == ["opened", "resolved"] * 2
    with shops.store.read() as connection:
        assert risk.blocks(connection, "shops")["row_count"].tail(4).to_list() == [2] * 4
