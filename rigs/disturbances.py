"""Real `serve` processes, fed over HTTP, and the things that can be done to them."""

import multiprocessing
import os
import random
import resource
import signal
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from threading import Event, Thread

import httpx
import polars as pl
import tomlkit
from polars.testing import assert_frame_equal

from rigs.postgres import free_port
from rigs.shops import HORIZON, Shops, day, export, sales, stream_settings
from robustcast.tables.table import TARGET
from robustcast_services.cli.app import app
from robustcast_services.config import load_config
from robustcast_services.roles import lock_name
from robustcast_services.store import forecasts, models, observations
from robustcast_services.store.database import Store, sqlite_url
from robustcast_services.store.monitoring import risk

EVERY_SECOND = {"cycle": "* * * * * *"}
SHOPS, FIRST_DAYS = 3, 30

# Forking from a process that has the imports done makes a restart cost a fraction of a second.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        f"robustcast_services.{module}"
        for module in (
            "cli.app",
            "logs",
            "monitor.backlog",
            "scheduler",
            "trainer.learn",
            "web.app",
        )
    ]
    + ["uvicorn", "psycopg", "rigs.disturbances"]
)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return outcome


def _serve(folder, arguments):
    os.chdir(folder)
    os.dup2(os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    app(["serve", *arguments])


class Site:
    """One store and its replicas. Each day's rows are sent until acknowledged, and never again."""

    def __init__(self, folder, url, **other_streams):
        self.folder, self.draw = folder, random.Random(0)
        self.world = sales(days=1000, shops=SHOPS)
        shops = stream_settings(sources=[{"kind": "push"}], schedule=EVERY_SECOND)
        settings = {"store": url, "streams": {**other_streams, "shops": shops}}
        (folder / "robustcast.toml").write_text(tomlkit.dumps(settings))
        self.stream = load_config(folder / "robustcast.toml").streams["shops"]
        self.store = Store(url)
        self.replicas = {}
        self.days, self.acknowledged, self.refusals = FIRST_DAYS, 0, 0
        self._closing = Event()
        self._client = httpx.Client(trust_env=False, timeout=30)
        self._sender = Thread(target=self._keep_sending)

    def __enter__(self):
        self._sender.start()
        return self

    def __exit__(self, *exception):
        self._closing.set()
        for replica in list(self.replicas):
            self.end(replica, signal.SIGKILL)
        self._sender.join()
        self._client.close()
        self.store.close()

    def start(self, *roles):
        port = free_port() if not roles or "web" in roles else None
        arguments = [f"--port={port or 0}", *(f"--role={role}" for role in roles)]
        replica = _PROCESSES.Process(target=_serve, args=(self.folder, arguments))
        replica.start()
        self.replicas[replica] = port
        return replica

    def end(self, replica, number=signal.SIGTERM):
        os.kill(replica.pid, number)
        replica.join()
        del self.replicas[replica]
        return replica.exitcode

    def settle(self):
        wait_for(self._is_settled)

    def kill_repeatedly(self, kills):
        """Two replicas at a time, from the first load on, while new days keep arriving."""
        span, busy = 0.2, 0
        for _ in range(kills // 2):
            self.days += 1
            pair = [self.start(), self.start()]
            wait_for(lambda: "refit" in self._running() or self._is_settled())
            issued = self._issue_count()
            for replica in self.draw.sample(pair, 2):
                time.sleep(self.draw.uniform(0, span))
                self.days += self.draw.random() < 0.5
                time.sleep(self.draw.uniform(0, 0.1))
                running = self._running()
                self.end(replica, signal.SIGKILL)
                busy += bool(running - self._running())
            # However fast the machine is, the kills come to be spread over a whole cycle.
            span *= 0.85 if self._issue_count() > issued else 1.3
        return f"{kills} kills, {busy} of them in the middle of a job"

    def restart_database(self, server, times):
        self.start()
        self.settle()
        for _ in range(times):
            self.days += 20
            wait_for(lambda: self.acknowledged == self.days)
            wait_for(lambda: "refit" in self._running())
            server.stop()
            time.sleep(0.5)
            server.start()
            self.settle()
        return f"{times} crashes of the database during a cycle, with no restart of the service"

    def fill_disk(self, times, full_disk=None):
        replica = self.start()
        self.settle()
        for _ in range(times):
            self.days += 20
            wait_for(lambda: self.acknowledged == self.days)
            time.sleep(self.draw.uniform(0, 1))
            with (full_disk or self._limited_files)(replica):
                refusals = self.refusals
                while self.refusals == refusals:
                    self.days += 1
                    wait_for(lambda: self.acknowledged == self.days or self.refusals > refusals)  # noqa: B023
                    time.sleep(0.3)
                time.sleep(1)
            self.settle()
        return f"{times} full disks, {self.refusals} pushes refused, with no restart of the service"

    def verify(self):
        if not self.replicas:
            self.start()
        self.settle()
        for replica in list(self.replicas):
            assert self.end(replica) == 0
        sent = export(self.world, self.days)
        (self.folder / "calm").mkdir()
        with (
            Store(sqlite_url(self.folder / "calm" / "robustcast.db")) as calm_store,
            self.store.read() as connection,
        ):
            calm = Shops(calm_store, self.folder / "calm")
            stored = observations.load(connection, self.stream).frame
            assert stored[TARGET].to_list() == sent["sold"].to_list(), "a row was lost"
            assert stored["price"].to_list() == sent["price"].to_list(), "a row was lost"
            issues = forecasts.history(connection, "shops", limit=10**6)
            issues.sort(key=lambda issue: issue.id)
            assert len({issue.slot for issue in issues}) == len(issues), "a slot published twice"
            for older, newer in pairwise(issues):
                assert (older.digest, older.model_version) != (newer.digest, newer.model_version)
            for issue in issues:
                assert forecasts.frame(connection, issue).height == SHOPS * HORIZON
            last = forecasts.frame(connection, issues[-1])
            assert_frame_equal(last, calm.run(sent), rel_tol=1e-7)
            with calm_store.read() as calm_connection:
                expected = risk.evidence(calm_connection, "shops")
            assert_frame_equal(risk.evidence(connection, "shops"), expected, rel_tol=1e-6)
            self._verify_risk(connection, issues)
        return (
            f"all {SHOPS * self.days} acknowledged targets kept, {len(issues)} forecasts "
            "each whole and issued once, the last of them and the evidence as if undisturbed"
        )

    def _verify_risk(self, connection, issues):
        """Each block counts its rows once, against forecasts that were issued or are marked."""
        scored = risk.scored_between(connection, "shops", day(0), day(self.days))
        issued = pl.concat(forecasts.frame(connection, issue) for issue in issues)
        unissued = scored.join(issued, ["series", "time", "forecast"], "anti")
        assert unissued["replayed"].all()
        squares = (pl.col("actual") - pl.col("forecast")) ** 2
        expected = scored.group_by("time").agg(row_count=pl.len(), risk=squares.mean()).sort("time")
        blocks = risk.blocks(connection, "shops").tail(expected.height)[expected.columns]
        assert_frame_equal(blocks, expected, rel_tol=1e-5, check_dtypes=False)

    def _is_settled(self):
        """Whether every day so far has been acknowledged, forecast from and monitored."""
        with self.store.read() as connection:
            issue, live = forecasts.latest(connection, "shops"), models.live(connection, "shops")
            judged = risk.newest_before(connection, "shops", day(self.days + 1))
        return (
            self.acknowledged == self.days
            and issue
            and issue.origin == live.model.cutoff == day(self.days)
            and issue.model_version == live.model.version
            and judged == day(self.days - 1)
        )

    def _issue_count(self):
        with self.store.read() as connection:
            return len(forecasts.history(connection, "shops", limit=10**6))

    def _running(self):
        def is_held(job):
            with self.store.lock(lock_name("shops", job), wait=False) as held:
                return not held

        return set(filter(is_held, ("ingest", "refit", "monitor")))

    @contextmanager
    def _limited_files(self, replica):
        before = resource.prlimit(replica.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(replica.pid, resource.RLIMIT_FSIZE, (4096, before[1]))
        yield
        resource.prlimit(replica.pid, resource.RLIMIT_FSIZE, before)

    def _keep_sending(self):
        while not self._closing.wait(0.05):
            days, ports = self.days, [port for port in list(self.replicas.values()) if port]
            if days == self.acknowledged or not ports:
                continue
            rows = export(self.world, days).filter(pl.col("day") >= day(self.acknowledged))
            address = f"http://127.0.0.1:{random.choice(ports)}/api/streams/shops/observations"
            with suppress(httpx.TransportError):
                headers = {"content-type": "text/csv"}
                if self._client.post(address, content=rows.write_csv(), headers=headers).is_success:
                    self.acknowledged = days
                else:
                    self.refusals += 1
