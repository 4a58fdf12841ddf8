"""What an installation holds: the public names, the dependencies and the wheel."""

import ast
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import robustcast

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SHIPPED = {
    "robustcast": "robustcast",
    "services/robustcast_services": "robustcast_services",
    "migrations": "robustcast_services/migrations",
}
PUBLIC = """
    AnchorBoosting AnchorForest AnchorRegression AnchorRegressionCV Backtest Blocks
    Candidate Columns
    Distribution ForecastLog Forecaster
    GroupedMoments ICPResult InputError ModelSettings Moments Monitor MonitorSettings
    Panel Proposal Queries RobustcastError Span Summary Timeline
    backtest_with_alerts gamma_for_quantile hidden_icp icp
    icp_from_moments read_frame read_table sequential_icp summarise write_report
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def distribution(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_distributions(*folders):
    modules = set()
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    modules -= {
        *sys.stdlib_module_names,
        *SHIPPED.values(),
        "docs",
        "rigs",
        "simulations",
        "tests",
    }
    owners = packages_distributions()
    owners["chronos"] = ["chronos-forecasting"]  # It is not installed beside the tests.
    return {distribution(owners.get(module, [module])[0]) for module in modules}


def test_the_public_names_are_these_and_each_loads():
    assert robustcast.__all__ == PUBLIC.split()
    for name in robustcast.__all__:
        assert getattr(robustcast, name).__name__ == name
        assert name in dir(robustcast)
    with pytest.raises(AttributeError, match="no attribute 'Forcaster'"):
        robustcast.Forcaster  # noqa: B018


def test_type_checkers_see_the_same_names():
    tree = ast.parse(Path(robustcast.__file__).read_bytes())
    (guarded,) = (node for node in tree.body if isinstance(node, ast.If))
    seen = {alias.asname: node.module for node in guarded.body for alias in node.names}
    assert seen == {name: getattr(robustcast, name).__module__ for name in robustcast.__all__}


def test_importing_the_package_loads_no_heavy_library():
    loaded = python("-c", "import sys, robustcast; print(*sys.modules)").split()
    assert not {"dask", "numba", "numpy", "polars", "sklearn"} & set(loaded)


def test_dependencies_are_declared_used_and_pinned():
    project = PYPROJECT["project"]
    runtime = set(map(distribution, project["dependencies"]))
    extras = {distribution(r) for extra in project["optional-dependencies"].values() for r in extra}
    dev = set(map(distribution, PYPROJECT["dependency-groups"]["dev"]))
    source = imported_distributions(*SHIPPED)
    # pandas is imported only to hand a frame back to someone who passed one.
    assert source - {"pandas"} <= runtime | extras
    # zoneinfo reads tzdata where the system has no zones.
    assert runtime - source == {"tzdata"}
    assert imported_distributions("tests", "rigs", "simulations") <= runtime | extras | dev
    pins = [pin for path in ROOT.glob("constraints*.txt") for pin in path.read_text().splitlines()]
    assert all(re.match(r"[\w.-]+==[\w.]+( ;|$)", pin) for pin in pins)
    assert runtime | extras | dev <= set(map(distribution, pins))


def test_the_wheel_holds_every_file_and_makes_a_store_away_from_the_checkout(tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {
        f"{place}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, place in SHIPPED.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    script = (
        "from robustcast_services.store import database\n"
        "from robustcast_services.store.upkeep import migrate\n"
        "with database.Store('sqlite:///new.db') as store, store.read() as connection:\n"
        "    assert migrate.is_current(connection)\n"
        "print(migrate.__file__)"
    )
    place = python("-c", script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"})
    assert Path(place.strip()).is_relative_to(tmp_path.resolve())
