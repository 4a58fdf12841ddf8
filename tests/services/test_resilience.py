import json
import socket
import sys

import pytest

from rigs.disturbances import EVERY_SECOND, Site
from rigs.shops import stream_settings
from robustcast_services.store import runs
from robustcast_services.store.database import sqlite_url


def test_kills_at_random_moments(tmp_path):
    with Site(tmp_path, sqlite_url(tmp_path / "robustcast.db")) as site:
        site.kill_repeatedly(4)
        site.verify()


@pytest.mark.slow
def test_a_database_crash_in_the_middle_of_a_cycle(tmp_path, postgres):
    with Site(tmp_path, postgres.new_database()) as site:
        site.restart_database(postgres, times=1)
        site.verify()


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
@pytest.mark.slow
def test_a_full_disk(tmp_path):
    with Site(tmp_path, sqlite_url(tmp_path / "robustcast.db")) as site:
        site.fill_disk(times=1)
        site.verify()


@pytest.mark.slow
def test_each_role_in_its_own_process_with_logs_that_parse(tmp_path, postgres):
    with Site(tmp_path, postgres.new_database()) as site:
        for role in ("monitor", "trainer", "ingestor", "web"):
            site.start(role)
        site.settle()
        site.days += 1
        site.verify()
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert {line["job"] for line in lines if line["event"] == "job succeeded"} == set(runs.JOBS)
    assert [line["jobs_finished"] for line in lines if line["event"] == "stopped"] == [True] * 4
    assert {line["level"] for line in lines} == {"info"}


@pytest.mark.slow
def test_a_hung_stream_delays_neither_the_others_nor_the_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        source = {"kind": "url", "url": f"http://127.0.0.1:{silent.getsockname()[1]}/sales.csv"}
        hung = stream_settings(sources=[source], schedule=EVERY_SECOND)
        with Site(tmp_path, sqlite_url(tmp_path / "robustcast.db"), hung=hung) as site:
            site.start()
            site.verify()
            with site.store.read() as connection:
                assert runs.history(connection, "hung") == []
