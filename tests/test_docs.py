"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.main import get_group
from typer.testing import CliRunner

from docs import refresh_tables
from docs.refresh_guides import GUIDES
from robustcast_services.cli.app import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ON_REAL_DATA = [ROOT / f"docs/guides/{name}.md" for name in GUIDES]
"""These take minutes, so `make docs` runs them."""


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    return [token for token in tokens(page) if token.type == "fence" and token.info == "python"]


def commands(page):
    blocks = "".join(token.content for token in tokens(page) if token.info == "console")
    lines = re.findall(r"^\$ robustcast (.*)", blocks.replace("\\\n", " "), re.MULTILINE)
    return list(map(shlex.split, lines))


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [link for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """The names that GitHub gives to headings."""
    found = tokens(page)
    titles = (found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p not in ON_REAL_DATA], ids=lambda page: page.name
)
def test_examples_run_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for example in examples(page):
        # Blank lines in front make a traceback point at the page's own line.
        source = "\n" * (example.map[0] + 1) + example.content
        exec(compile(source, page, "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in map(urlsplit, links(page)):
        if link.scheme:
            continue
        target = page.parent / unquote(link.path) if link.path else page
        heading = unquote(link.fragment) if target.suffix == ".md" else ""
        if not target.exists() or (heading and heading not in anchors(target)):
            broken.append(link.geturl())
    assert broken == []


def test_the_readme_runs_beside_the_bike_file(shared, tmp_path, monkeypatch):
    shutil.copy(shared / "data/bike/hour.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    for command in commands(ROOT / "README.md"):
        done = CliRunner().invoke(app, command)
        assert done.exit_code == 0, done.output
    assert len((tmp_path / "forecast.csv").read_text().splitlines()) == 25


@pytest.mark.parametrize("page", ON_REAL_DATA, ids=lambda page: page.name)
def test_the_guides_use_real_options(page):
    assert commands(page)
    for name, *arguments in commands(page):
        get_group(app).commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", refresh_tables.PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text(encoding="utf-8") == refresh_tables.refreshed(page), "Run `make docs`."


def test_what_the_manual_of_the_first_release_imported_is_still_there():
    for module, names in {
        "robustcast.core.anchor": "anchor_fit gamma_for_quantile",
        "robustcast.core.icp.from_moments": "icp_from_moments",
        "robustcast.estimators.boosting": "AnchorBoosting",
        "robustcast.estimators.causes": "hidden_icp sequential_icp",
        "robustcast.estimators.forest": "AnchorForest",
        "robustcast.estimators.river": "AnchorRegressor",
        "robustcast.forecasting.learner": "Learner",
        "robustcast.forecasting.report": "write_report",
        "robustcast.monitoring.detector": "InvarianceDetector",
        "robustcast.monitoring.history": "backtest_with_alerts",
        "robustcast.monitoring.monitor": "Monitor",
        "robustcast.tables.columns": "Columns",
        "robustcast.tables.read": "read_table",
        "robustcast.tables.table": "TARGET",
        "robustcast.tables.tidy": "tidy",
        "robustcast_services.config": "parse_config",
        "robustcast_services.ingestor.ingest": "ingest",
        "robustcast_services.store.database": "Store",
        "robustcast_services.store.observations": "load revisions",
    }.items():
        assert {*names.split()} <= {*dir(import_module(module))}, module
