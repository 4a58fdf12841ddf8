import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from polars.testing import assert_frame_equal

from rigs.postgres import PGBOUNCER
from robustcast._utils.errors import InputError
from robustcast_services.store import forecasts, runs
from robustcast_services.store.bulk import insert_frame, select_frame
from robustcast_services.store.database import Store, parse_url
from robustcast_services.store.monitoring import scores
from robustcast_services.store.schema import UtcTime, metadata
from robustcast_services.store.upkeep.migrate import VERSION_TABLE, all_tables

NOW = datetime(2025, 6, 1, 12, tzinfo=UTC)


def test_migrations_reach_the_declared_schema(store):
    assert all_tables()
    with store.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_processes_may_open_a_new_store_together(store_url):
    code = f"from robustcast_services.store.database import Store; Store({store_url!r}).close()"
    openers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [opener.wait() for opener in openers] == [0, 0]


@pytest.mark.parametrize("theirs", ["runs", "outbox", "customers"])
def test_a_database_is_shared_with_another_application_whatever_its_tables(store_url, theirs):
    application = sa.create_engine(parse_url(store_url), poolclass=sa.NullPool)
    with application.begin() as connection:
        connection.exec_driver_sql(f"CREATE TABLE {theirs} (miles integer)")
        connection.exec_driver_sql(f"INSERT INTO {theirs} VALUES (26)")
    with Store(store_url) as store, store.write() as connection:
        runs.record(connection, "a", "refit", NOW, started_at=NOW, seconds=0)
    with application.begin() as connection:
        assert connection.exec_driver_sql(f"SELECT * FROM {theirs}").all() == [(26,)]
        assert sa.inspect(connection).has_table("forecasts") == (theirs == "customers")
        connection.exec_driver_sql(f"DROP TABLE {theirs}")
    with Store(store_url) as store, store.read() as connection:
        assert connection.exec_driver_sql("SELECT job FROM runs").all() == [("refit",)]


def test_a_newer_schema_is_refused(store, store_url):
    with store.write() as connection:
        connection.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(InputError, match="Upgrade robustcast"):
        Store(store_url)


def test_frames_come_back_as_they_went_in(store):
    kinds = {
        "text": sa.Text,
        "time": UtcTime,
        "value": sa.Double,
        "count": sa.BigInteger,
        "flag": sa.Boolean,
        "blob": sa.LargeBinary,
    }
    table = sa.Table("order", sa.MetaData(), *(sa.Column(*column) for column in kinds.items()))
    frame = pl.DataFrame(
        {
            "text": ["007", "", None, 'a,"b"\n\\.', "\\."],
            "time": [NOW, NOW + timedelta(microseconds=1), None, NOW.replace(year=1659), NOW],
            "value": [0.1 + 0.2, float("nan"), None, -1e-300, 5.0],
            "count": [2**62, -1, None, 0, 1],
            "flag": [True, False, None, True, True],
            "blob": [b"\x00\xff", b"", None, b"\\x", b"a"],
        }
    )
    in_berlin = frame.with_columns(pl.col("time").dt.convert_time_zone("Europe/Berlin"))
    with store.write() as connection:
        table.create(connection)
        insert_frame(connection, table, in_berlin)
        insert_frame(connection, table, frame.clear())
    with store.read() as connection:
        assert_frame_equal(
            select_frame(connection, table.select()), frame.fill_nan(None), check_exact=True
        )
        noon = NOW.astimezone(timezone(timedelta(hours=2)))
        assert list(connection.scalars(sa.select(table.c.time).filter_by(time=noon))) == [NOW, NOW]
        assert select_frame(connection, table.select().limit(0)).schema == frame.schema


def test_a_reader_sees_one_snapshot_and_a_failed_write_leaves_nothing(store):
    with store.read() as reader:
        assert scores.waiting(reader, "a") == []
        with store.write() as writer:
            scores.enqueue(writer, "a", b"kept", NOW)
        assert scores.waiting(reader, "a") == []
    with pytest.raises(ZeroDivisionError), store.write() as writer:
        scores.enqueue(writer, "a", b"lost", NOW)
        raise ZeroDivisionError
    with store.read() as reader:
        assert [scores.find(reader, i).state for i in scores.waiting(reader, "a")] == [b"kept"]


def test_writers_with_one_turn_lose_no_update(store):
    def fail_once_more(_):
        with store.write("a") as connection:
            runs.record(connection, "a", "refit", NOW, started_at=NOW, seconds=0, error="no")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fail_once_more, range(20)))
    with store.read() as connection:
        assert [run.attempts for run in runs.history(connection)] == [20]


def test_a_lock_excludes_others_and_ends_with_a_killed_process(store, store_url):
    code = (
        "import sys; from robustcast_services.store.database import Store\n"
        f"with Store({store_url!r}).lock('a'): print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        with store.lock("a", wait=False) as same, store.lock("b", wait=False) as other:
            assert (same, other) == (False, True)
        holder.kill()
    with store.lock("a") as held, store.lock("a", wait=False) as held_twice:
        assert (held, held_twice) == (True, False)
    with store.lock("a", wait=False) as held_again:
        assert held_again


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_forecast_is_issued_once_and_keeps_its_labels(store, zone):
    times = pl.datetime_range(
        datetime(2025, 10, 26, 1), datetime(2025, 10, 26, 3), "1h", time_zone=zone, eager=True
    )
    rows = pl.DataFrame({"time": times}).with_columns(
        series=pl.lit("007"),
        origin=pl.first("time"),
        step=pl.int_range(1, pl.len() + 1),
        model=pl.lit("anchor"),
        **{name: pl.lit(1.5) for name in ("forecast", "lo_80", "hi_80", "lo_95", "hi_95")},
    )
    facts = {"now": NOW, "as_of": None, "timezone": zone, "model_version": 1, "notes": []}
    with store.write() as connection:
        first = forecasts.publish(connection, "a", rows, slot=NOW, **facts)
        again = forecasts.publish(connection, "a", rows, slot=NOW + timedelta(1), **facts)
        other = rows.with_columns(forecast=2.0)
        assert forecasts.publish(connection, "a", other, slot=NOW, **facts) == first
    with store.read() as connection:
        assert forecasts.history(connection, "a") == [first] == [again]
        assert first.origin == times[0]
        assert_frame_equal(forecasts.frame(connection, first), rows)


@pytest.mark.skipif(not PGBOUNCER and os.environ.get("CI") != "true", reason="needs PgBouncer")
def test_a_pooler_is_taken_only_where_it_keeps_locks(postgres):
    with postgres.pooled("transaction") as url, pytest.raises(InputError, match="= session"):
        Store(url)
    with (
        postgres.pooled("session") as url,
        Store(url) as store,
        store.lock("job") as first,
        store.lock("job", wait=False) as second,
    ):
        assert (first, second) == (True, False)
