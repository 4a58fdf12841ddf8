"""Kill the service at random moments, crash its database and fill its disk, then compare.

    python -m benchmarks.service.resilience [--kills 200] [--times 10] [--tmpfs]

The stream is simulated. Each trial ends by checking that no acknowledged row was lost, that nothing
was published twice or in part, and that the results equal an undisturbed run's.
"""

import argparse
import random
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rigs.disturbances import Site
from rigs.postgres import Postgres
from robustcast_services.store.database import sqlite_url


def trial(title, disturb, url=None):
    with TemporaryDirectory() as name:
        folder = Path(name)
        with Site(folder, url or sqlite_url(folder / "robustcast.db")) as site:
            print(f"{title}: {disturb(site)}; {site.verify()}.", flush=True)


def fill_a_small_file_system(times):
    with TemporaryDirectory() as name:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", name], check=True)
        ballast = Path(name) / "ballast"

        @contextmanager
        def full_disk(replica):
            ballast.write_bytes(bytes(shutil.disk_usage(name).free - random.randrange(200_000)))
            yield
            ballast.unlink()

        try:
            url = sqlite_url(Path(name) / "robustcast.db")
            trial("Full tmpfs", lambda site: site.fill_disk(times, full_disk), url)
        finally:
            subprocess.run(["umount", name], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="half of them on each database")
    parser.add_argument(
        "--tmpfs", action="store_true", help="as root: fill a 64 MB file system made for the trial"
    )
    parser.add_argument("--times", type=int, default=10, help="crashes, and as many full disks")
    options = parser.parse_args()
    times = options.times
    trial("SQLite", lambda site: site.kill_repeatedly(options.kills // 2))
    with Postgres() as server:
        trial("PostgreSQL", lambda s: s.kill_repeatedly(options.kills // 2), server.new_database())
        trial("PostgreSQL", lambda s: s.restart_database(server, times), server.new_database())
    if options.tmpfs:
        fill_a_small_file_system(times)
    else:
        trial("File size limit", lambda site: site.fill_disk(times))


if __name__ == "__main__":
    main()
