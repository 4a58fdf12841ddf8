import re
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sqlalchemy import inspect, text

from rigs.shops import Shops, export, sales
from robustcast._utils.errors import InputError
from robustcast_services.config import parse_config
from robustcast_services.store import forecasts, models, runs
from robustcast_services.store.database import Store, sqlite_url
from robustcast_services.store.upkeep.backup import back_up, restore
from robustcast_services.store.upkeep.migrate import VERSION_TABLE, all_tables
from robustcast_services.store.upkeep.retention import prune
from robustcast_services.trainer.publish import roll_back

SALES = sales(days=40)


def contents(store):
    with store.read() as connection:
        names = set(inspect(connection).get_table_names()) - {VERSION_TABLE}
        assert names == {table.name for table in all_tables()}
        return {
            table.name: sorted(map(repr, connection.execute(table.select())))
            for table in all_tables()
        }


def test_a_backup_moves_a_store_between_databases_and_it_carries_on(store, tmp_path):
    with Store(sqlite_url(tmp_path / "first.db")) as first:
        shops = Shops(first, tmp_path)
        shops.run(export(SALES, 30))
        back_up(first, tmp_path / "one.backup")
        restore(store, tmp_path / "one.backup")
        assert contents(store) == contents(first)
        expected = shops.run(export(SALES, 31))
        shops.store = store
        assert shops.run().equals(expected)
        assert shops.details["refit"]["blocks"] == 1
        back_up(store, tmp_path / "two.backup")
        restore(first, tmp_path / "two.backup", replace=True)
        assert contents(first) == contents(store)


def test_nothing_is_overwritten_by_mistake(sqlite_store, tmp_path):
    backup, cut = tmp_path / "whole.backup", tmp_path / "cut.backup"
    with pytest.raises(InputError, match="is empty"):
        back_up(sqlite_store, backup)
    Shops(sqlite_store, tmp_path).run(export(SALES, 30))
    back_up(sqlite_store, backup)
    cut.write_bytes(backup.read_bytes()[:20_000])
    before = contents(sqlite_store)
    with pytest.raises(InputError, match="exists already"):
        back_up(sqlite_store, tmp_path / "sales.csv")
    with pytest.raises(InputError, match="--replace"):
        restore(sqlite_store, backup)
    for wrong in (tmp_path / "sales.csv", cut, sqlite_store.file, tmp_path / "absent"):
        with pytest.raises(InputError, match=wrong.name):
            restore(sqlite_store, wrong, replace=True)
    assert contents(sqlite_store) == before


def test_a_running_store_s_own_file_is_not_taken_for_a_backup(sqlite_store, tmp_path):
    Shops(sqlite_store, tmp_path).run(export(SALES, 30))
    with Store(sqlite_url(tmp_path / "new.db")) as new, pytest.raises(InputError, match="-wal"):
        restore(new, sqlite_store.file)


@pytest.mark.slow(keep=1)
def test_pruning_keeps_what_is_in_force(store, tmp_path):
    shops = Shops(store, tmp_path)
    for days in (30, 31, 32, 33):
        shops.run(export(SALES, days))
    roll_back(store, shops.stream, 2, shops.now())
    in_force = shops.forecast()
    assert not any(prune(store, datetime(2024, 1, 1, tzinfo=UTC)).values())
    assert prune(store, shops.now()) == {"forecasts": 4, "models": 2, "runs": 12, "incidents": 0}
    assert shops.forecast().equals(in_force)
    with store.read() as connection:
        assert [model.version for model in models.history(connection, "shops")] == [4, 2]
        assert len(forecasts.history(connection, "shops")) == 1
        assert all(runs.latest(connection, "shops", job) for job in runs.JOBS)
    shops.run(export(SALES, 34))
    assert (shops.details["refit"]["version"], shops.live().model.version) == (5, 2)


def test_the_manual_s_queries_run_and_its_configuration_loads(store, tmp_path):
    def examples(page, language):
        page = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
        return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)

    shops = Shops(store, tmp_path)
    shops.run(export(SALES, 30))
    shops.run(as_of=20)
    with store.read() as connection:
        in_force, jobs = (
            connection.execute(text(query)).all() for query in examples("operations.md", "sql")
        )
    assert [row.forecast for row in in_force] == shops.forecast()["forecast"].to_list()
    assert [row.slots for row in jobs] == [2] * 4
    [settings] = examples("configuration.md", "toml")
    assert parse_config(tomllib.loads(settings)).streams["sales"].schedule.refit == "10 3 * * *"
