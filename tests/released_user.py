"""A user of release 0.1.0. `test_released.py` runs this script with that release's code.

It works in a folder that holds robustcast.toml and the exports `day-N.csv`, and leaves there
robustcast.db, backup.db, saved.zip and `seen.json`, which holds what the commands printed.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from typer.testing import CliRunner

import robustcast
from robustcast_services.cli.app import app


def call(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def ask(*arguments):
    return json.loads(call(*arguments, "--json"))


def use_the_service():
    *judged, queued = sorted(Path().glob("day-*.csv"))
    for export in judged:
        shutil.copy(export, "sales.csv")
        call("run")
    for incident in ask("alerts", "--open"):
        call("alerts", "acknowledge", incident["id"], "--by", "ops")
    call("rollback")
    shutil.copy(queued, "sales.csv")
    call("run", "--only=ingest", "--only=refit", "--only=forecast")
    call("backup", "backup.db")
    seen = {
        "status": ask("status")["streams"]["shops"],
        "revisions": ask("revisions")["streams"]["shops"],
        "incidents": ask("alerts"),
    }
    Path("seen.json").write_text(json.dumps(seen))


def save_a_forecaster():
    model = robustcast.Forecaster(
        time="day", target="sold", series="shop", known="price", horizon=3
    )
    model.fit(min(Path().glob("day-*.csv"))).save("saved.zip")


if __name__ == "__main__":
    assert Path(robustcast.__file__).is_relative_to(os.environ["PYTHONPATH"].split(os.pathsep)[0])
    if len(sys.argv) > 1:
        call(*sys.argv[1:])
    else:
        use_the_service()
        save_a_forecaster()
