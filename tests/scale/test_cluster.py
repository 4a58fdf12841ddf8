"""A real scheduler with two worker processes gives the results of one machine."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import dask
import dask.dataframe as dd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import robustcast as rc
from rigs.cluster import Cluster, shops, sites, until
from rigs.postgres import free_port
from robustcast._utils import cluster as tasks
from robustcast.estimators import causes_dask, summaries
from robustcast.forecasting.tuning import SCHEDULE
from robustcast_services import cluster as connection
from robustcast_services.cli.app import app

INPUTS = ["cause", "effect", "far"]
SALES = shops(12, 200)
COLUMNS = {"time": "day", "target": "sold", "series": "shop", "known": "price", "horizon": 7}
ARGUMENTS = "sales.parquet " + " ".join(f"--{name} {value}" for name, value in COLUMNS.items())


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def cluster(running):
    """Afterwards: the work really went there."""
    before = running.staffed(2).tasks_done()
    yield running
    assert running.tasks_done() > before


@pytest.fixture(autouse=True)
def _small_cohorts_and_a_file(monkeypatch, tmp_path):
    monkeypatch.setitem(vars(SCHEDULE), "cohort_size", 3)
    monkeypatch.chdir(tmp_path)
    shops(6, 200).write_parquet("sales.parquet")


def command(line, status=0):
    done = CliRunner().invoke(app, line.split())
    assert done.exit_code == status, done.output
    assert done.exception is None or isinstance(done.exception, SystemExit)
    return done.output


def assert_same(found, expected):
    assert expected.height
    assert_frame_equal(found, expected, rel_tol=1e-9, abs_tol=1e-9)


@pytest.mark.slow
def test_a_forecaster_given_a_client_and_a_dask_frame(cluster):
    is_late = pl.col("day") >= pl.date(2022, 7, 1)
    early, late = SALES.filter(~is_late), SALES.filter(is_late)
    remote = rc.Forecaster(**COLUMNS, executor=cluster.client)
    remote.fit(dd.from_pandas(early.to_pandas(), npartitions=3)).update(late)
    expected = rc.Forecaster(**COLUMNS).fit(SALES).predict()
    assert_same(pl.from_pandas(remote.predict()), expected)


@pytest.mark.parametrize("line", ["forecast", "backtest --start 2022-06-01"])
@pytest.mark.slow(keep=1)
def test_commands_with_a_scheduler(cluster, line):
    command(f"{line} {ARGUMENTS} --out local.parquet")
    command(f"{line} {ARGUMENTS} --out remote.parquet --scheduler {cluster.address}")
    assert_same(pl.read_parquet("remote.parquet"), pl.read_parquet("local.parquet"))


@pytest.mark.parametrize("line", ["run", "backtest --start 2022-07-01 --no-alerts"])
@pytest.mark.slow(keep=1)
def test_the_setting_in_the_configuration(cluster, tmp_path, line):
    command(f"init {ARGUMENTS}")
    command(f"{line} --out local.parquet")
    file = tmp_path / "robustcast.toml"
    settings = file.read_text().replace("robustcast.db", "remote.db")
    file.write_text(f'scheduler = "{cluster.address}"\n{settings}')
    command(f"{line} --out remote.parquet")
    assert_same(pl.read_parquet("remote.parquet"), pl.read_parquet("local.parquet"))


def test_workers_read_the_pieces_of_a_parquet_file(cluster, monkeypatch):
    monkeypatch.setattr(summaries, "_CELLS_PER_PIECE", 5000)
    sites(9000).write_parquet("sites.parquet", row_group_size=700)
    options = {"target": "y", "inputs": INPUTS, "by": "site"}
    remote = rc.summarise("sites.parquet", **options, executor=cluster.client)
    for label, expected in rc.summarise(sites(9000), **options).groups.items():
        assert_allclose(remote.groups[label].scatter, expected.scatter, atol=1e-4)
    with pytest.raises(rc.InputError, match="'site' does not hold numbers"):
        rc.summarise("sites.parquet", target="y", inputs="site", executor=cluster.client)


@pytest.mark.slow
def test_a_backtest_survives_the_loss_of_a_worker(cluster):
    expected = rc.Forecaster(**COLUMNS).backtest(SALES, start="2022-03-01")
    with cluster.losing_a_worker(), connection.connected(cluster.address) as executor:
        found = rc.Forecaster(**COLUMNS, executor=executor).backtest(SALES, start="2022-03-01")
    assert_same(found.forecasts, expected.forecasts)


@pytest.mark.slow
def test_partitions_survive_the_loss_of_a_worker(cluster, monkeypatch):
    monkeypatch.setattr(causes_dask, "MOST_CELLS_GATHERED", 0)
    rows = sites(20_000).to_pandas()
    frame = dd.from_pandas(rows, npartitions=40)

    def results(data):
        fit = rc.AnchorRegression().fit(data[INPUTS], data.y, anchor=data[["site", "batch"]])
        return fit.coef_, rc.icp(data[INPUTS], data.y, data.site, test="chow").p_values

    with cluster.losing_a_worker(), dask.config.set(scheduler=cluster.client):
        coef, p_values = results(frame)
    expected_coef, expected_p_values = results(rows)
    assert_allclose(coef, expected_coef, atol=1e-7)
    assert p_values == pytest.approx(expected_p_values, rel=1e-4)


def test_workers_with_other_code_or_none_are_refused(running, monkeypatch):
    line = f"forecast {ARGUMENTS} --scheduler {running.staffed(2).address}"
    monkeypatch.setattr(tasks, "_fingerprint", lambda: "another commit")
    assert "other robustcast code" in command(line, 1)
    monkeypatch.setattr(connection, "version", lambda name: version(f"{name}-absent"))
    assert "has no robustcast" in command(line, 1)


def test_a_scheduler_with_no_workers_and_one_that_dies(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "PATIENCE", 0.4)
    with Cluster(tmp_path) as idle, ThreadPoolExecutor(1) as pool:
        assert "no worker" in command(f"forecast {ARGUMENTS} --scheduler {idle.address}", 1)
        monkeypatch.setattr(tasks, "PATIENCE", 20)
        monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)

        def waiting():
            return idle.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

        until(lambda: not waiting())
        with connection.connected(idle.address) as executor:
            killed = pool.submit(lambda: until(waiting, 20) and idle.scheduler.kill())
            with pytest.raises(tasks.ClusterError, match=r"dropped the work|is lost"):
                list(executor.map(abs, [-1]))
            killed.result()


def test_a_scheduler_that_cannot_be_reached(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    assert f"{address} cannot be reached" in command(
        f"forecast {ARGUMENTS} --scheduler {address}", 1
    )


def test_a_scheduler_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)
    monkeypatch.setattr(tasks, "PATIENCE", 0.5)
    monkeypatch.setattr(tasks, "LONGEST_SILENCE", 0.5)
    with Cluster(tmp_path) as cluster:
        try:
            with (
                pytest.raises(tasks.ClusterError, match="has not answered"),
                connection.connected(cluster.address) as executor,
            ):
                cluster.scheduler.send_signal(signal.SIGSTOP)
                list(executor.map(abs, [-1]))
            assert "no answer in 2 seconds" in command(
                f"forecast {ARGUMENTS} --scheduler {cluster.address}", 1
            )
        finally:
            cluster.scheduler.send_signal(signal.SIGCONT)


def test_a_missing_extra_and_a_malformed_address(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "`dask` extra" in command(f"forecast {ARGUMENTS} --scheduler 127.0.0.1:1", 2)
    for address in ("127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:99999"):
        assert "tcp://HOST:8786" in command(f"forecast {ARGUMENTS} --scheduler {address}", 2)
