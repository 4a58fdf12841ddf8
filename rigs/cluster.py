"""A Dask scheduler and its workers as separate processes on loopback, and data to give them."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the cluster took too long"
        time.sleep(0.02)
    return found


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.client = Path(folder), [], None

    def __enter__(self):
        file = self.folder / "scheduler.json"
        try:
            self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
            until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            self.client = Client(self.address, set_as_default=False)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self.client:
            self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()

    @property
    def workers(self):
        return [process for process in self.processes[1:] if process.poll() is None]

    def staffed(self, count):
        for _ in range(count - len(self.workers)):
            options = ["--no-nanny", "--nthreads", "1", "--memory-limit", "0"]
            self._start("worker", self.address, *options, "--local-directory", self.folder)
        until(lambda: len(self.client.nthreads()) == count)
        return self

    def tasks_done(self):
        return self.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    @contextmanager
    def losing_a_worker(self):
        """Kill one worker while it holds a task, once the work within has got under way."""
        address, pid = next(iter(self.client.run(os.getpid).items()))
        (victim,) = (process for process in self.workers if process.pid == pid)
        before = self.tasks_done()

        def strike():
            if self.tasks_done() < before + 3 or not self.client.processing()[address]:
                return False
            # Frozen first, so that it cannot finish between the look and the kill.
            victim.send_signal(signal.SIGSTOP)
            time.sleep(0.05)
            busy = self.client.processing()[address]
            victim.send_signal(signal.SIGKILL if busy else signal.SIGCONT)
            return busy

        with ThreadPoolExecutor(1) as pool:
            struck = pool.submit(until, strike, 90)
            yield
            assert struck.result()
        assert victim.wait() == -signal.SIGKILL

    def _start(self, role, *arguments):
        command = [sys.executable, "-m", "dask", role, *LOOPBACK, *arguments]
        with (self.folder / f"{role}-{len(self.processes)}.log").open("w") as log:
            options = {"stdout": log, "stderr": log, "env": os.environ | ONE_THREAD}
            self.processes.append(subprocess.Popen(command, cwd=self.folder, **options))
        return self.processes[-1]


def shops(series, days):
    """Simulated daily sales, which follow the week and a price."""
    random = np.random.default_rng(0)
    price = random.normal(10, 1, (series, days))
    week = np.array([1, 1, 1, 1.1, 1.2, 1.4, 0.8])[np.arange(days) % 7]
    sold = random.poisson(random.uniform(20, 200, (series, 1)) * week * (price / 10) ** -1.5)
    names = pl.Series([f"s{number}" for number in range(series)])
    return pl.DataFrame(
        {
            "shop": names.gather(np.arange(series).repeat(days)),
            "day": np.tile(np.datetime64("2022-01-03") + np.arange(days), series),
            "sold": sold.ravel(),
            "price": price.ravel().round(2),
        }
    )


def sites(rows, seed=0):
    """`cause` acts on y, and y on `effect`. Sites shift both, and `far` lies far from zero."""
    random = np.random.default_rng(seed)
    site = np.sort(random.integers(0, 3, rows))[::-1]
    cause = random.normal(size=rows) + site
    y = 2 * cause + random.normal(size=rows)
    return pl.DataFrame(
        {
            "site": np.array(["east", "north", "west"])[site],
            "batch": random.integers(0, 12, rows),
            "cause": cause,
            "effect": y + random.normal(size=rows) * (1 + site) + 3 * site,
            "far": random.normal(size=rows) + 1e7,
            "y": y,
        }
    )
