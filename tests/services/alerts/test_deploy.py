import configparser
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from rigs.postgres import free_port
from robustcast_services.cli.app import app
from robustcast_services.web.metrics import GAUGES, PREFIX
from tests.services.alerts.servers import Alertmanager, eventually, program, running
from tests.services.alerts.world import HOUR, START

DEPLOY = Path(__file__).resolve().parents[3] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/robustcast.json").read_text())
TOKEN = "only-for-reading-in-this-test"
STREAM = """
[streams.{name}]
horizon = 24
columns = {{time = "time", target = "sales", known = ["price", "heat"]}}
sources = [{{kind = "file", path = "sales.csv"}}]
"""


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def check(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_and_amtool_accept_the_files():
    promtool, folder = program("promtool", "prometheus"), DEPLOY / "prometheus"
    check(promtool, "check", "config", "--syntax-only", folder / "prometheus.yml")
    check(promtool, "check", "rules", "--lint-fatal", folder / "rules.yml")
    check(promtool, "test", "rules", folder / "rules.test.yml")
    amtool = program("amtool", "prometheus-alertmanager")
    check(amtool, "check-config", DEPLOY / "alertmanager/alertmanager.yml")


def test_the_rules_name_real_metrics():
    rules = (DEPLOY / "prometheus/rules.yml").read_text()
    assert set(re.findall(rf"{PREFIX}(\w+)", rules)) <= set(GAUGES)


def test_the_compose_file_hangs_together():
    compose = load("compose.yaml")
    services = compose["services"]
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for source in (volume.split(":")[0] for volume in service["volumes"]):
            assert source in (*compose["volumes"], "./site") or (DEPLOY / source).exists()
    prometheus = load("prometheus/prometheus.yml")
    [scrape] = prometheus["scrape_configs"]
    addresses = [
        *scrape["static_configs"][0]["targets"],
        *prometheus["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"],
        load("grafana/provisioning/datasources/prometheus.yml")["datasources"][0]["url"],
    ]
    for name, port in (address.removeprefix("http://").split(":") for address in addresses):
        assert services[name]["ports"][0].endswith(f":{port}")
    assert (
        Path(scrape["authorization"]["credentials_file"]).name in services["prometheus"]["secrets"]
    )


def test_the_image_is_not_root_and_names_real_files_and_options():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    last = dict(line.split(" ", 1) for line in lines if re.match("[A-Z]+ ", line))
    assert int(last["USER"]) > 0
    allowed = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for copy in (line for line in lines if re.match("COPY [^-]", line)):
        for source in copy.split()[1:-1]:
            assert (DEPLOY.parent / source).exists() and f"!{source}" in allowed

    name, *options = json.loads(last["CMD"])
    parsed = get_command(app).commands[name].make_context(name, options).params
    assert parsed["port"] == int(last["EXPOSE"])


def test_the_images_health_check_passes_without_the_web_role(tmp_path):
    port = str(free_port())
    image = (DEPLOY / "Dockerfile").read_text().replace("8080", port)
    variable = re.search(r"(ROBUSTCAST_HEALTH_PORT)=(\d+)", image)
    _, *probe = json.loads(re.search(r"HEALTHCHECK .*\n +CMD (.*)", image)[1])
    (tmp_path / "robustcast.toml").write_text(STREAM.format(name="sales"))
    serve = [Path(sys.executable).with_name("robustcast"), "serve", "--role", "ingestor"]
    environment = os.environ | {variable[1]: variable[2], "no_proxy": "*"}
    url = f"http://127.0.0.1:{port}"
    with running(serve, f"{url}/healthz", tmp_path / "log", env=environment, cwd=tmp_path):
        subprocess.run([sys.executable, *probe], env=environment, check=True)
        assert httpx.get(f"{url}/metrics", trust_env=False).status_code == 404


def test_systemd_accepts_the_unit(tmp_path):
    text = (DEPLOY / "systemd/robustcast.service").read_text()
    unit = configparser.ConfigParser(strict=False)
    unit.read_string(text)
    assert unit["Service"]["User"] != "root"
    installed = shlex.split(unit["Service"]["ExecStart"])[0]
    (tmp_path / "robustcast.service").write_text(text.replace(installed, sys.executable))
    verify = [program("systemd-analyze", "systemd"), "verify", tmp_path / "robustcast.service"]
    result = subprocess.run(verify, capture_output=True, text=True)
    # A misspelt setting is only a warning to systemd.
    assert result.returncode == 0 and "robustcast.service" not in result.stderr, result.stderr


def write_sales(days, broken_from=100):
    hours = np.arange(110 * 24)
    price, heat, noise = np.random.default_rng(0).normal(size=(3, len(hours)))
    slope = np.where(hours < broken_from * 24, 2, 6)
    sales = 100 + 10 * np.sin(hours * np.pi / 12) + slope * price + heat + noise
    times = [START + int(hour) * HOUR for hour in hours]
    rows = pl.DataFrame({"time": times, "sales": sales, "price": price, "heat": heat})
    rows.head(days * 24).write_csv("sales.csv")


def prometheus_for(service, alertmanager, folder):
    """The shipped configuration, with loopback addresses and quicker clocks."""
    settings = load("prometheus/prometheus.yml")
    settings["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
    settings["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager]
    [scrape] = settings["scrape_configs"]
    scrape["static_configs"][0]["targets"] = [service]
    scrape["authorization"]["credentials_file"] = str(folder / "token")
    (folder / "token").write_text(TOKEN)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_port()}"
    command = [
        program("prometheus", "prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'series'}",
        f"--web.listen-address={address}",
        "--rules.alert.resend-delay=1s",
    ]
    return f"http://{address}", running(command, f"http://{address}/-/ready", folder / "prom.log")


def test_a_planted_break_reaches_alertmanager_and_grafana_has_data(tmp_path, inbox, monkeypatch):
    monkeypatch.chdir(tmp_path)
    alertmanager, port = Alertmanager(tmp_path, inbox), free_port()
    url, prometheus = prometheus_for(f"127.0.0.1:{port}", alertmanager.address, tmp_path)
    # One stream pages through Prometheus' rule, the other through its own notifier.
    Path("robustcast.toml").write_text(
        STREAM.format(name="scraped")
        + STREAM.format(name="direct")
        + f'[[notifiers]]\nkind = "alertmanager"\nurl = "{alertmanager.url}"\nstreams = ["direct"]'
    )
    write_sales(days=98)
    history = CliRunner().invoke(app, ["run"])
    assert history.exit_code == 0, history.output
    write_sales(days=108)

    serve = [Path(sys.executable).with_name("robustcast"), "serve", "--port", str(port)]
    environment = os.environ | {"ROBUSTCAST_READ_TOKEN": TOKEN}
    health = f"http://127.0.0.1:{port}/healthz"
    with (
        alertmanager.run(),
        prometheus,
        running(serve, health, tmp_path / "serve.log", env=environment),
        httpx.Client(base_url=f"{url}/api/v1", trust_env=False) as api,
    ):

        def query(expression):
            return api.get("/query", params={"query": expression}).json()["data"]["result"]

        def pages():
            alerts = [alert for body in inbox.bodies for alert in body["alerts"]]
            return {alert["labels"]["stream"]: alert for alert in alerts}

        eventually(lambda: len(pages()) == 2, seconds=240)
        assert {alert["labels"]["kind"] for alert in pages().values()} == {"invariance_rejected"}
        assert "The effect of price" in pages()["direct"]["annotations"]["description"]
        eventually(lambda: len(query("robustcast_paging_incidents > 0")) == 2)
        assert len(alertmanager.alerts()) == 2

        for panel in DASHBOARD["panels"]:
            for target in panel["targets"]:
                assert query(target["expr"].replace("$stream", "scraped")), target["expr"]
        chooser = DASHBOARD["templating"]["list"][1]["query"]
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", chooser).groups()
        assert {series["metric"][label] for series in query(metric)} == {"scraped", "direct"}
