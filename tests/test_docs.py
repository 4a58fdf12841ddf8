"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from robustcast_services.cli.app import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    return [token for token in tokens(page) if token.type == "fence" and token.info == "python"]


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [link for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """The names that GitHub gives to headings."""
    found = tokens(page)
    titles = (found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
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


@pytest.mark.parametrize("page", ["README.md", "docs/quick-start.md"])
def test_console_examples_run_beside_the_bike_file(page, shared, tmp_path, monkeypatch):
    shutil.copy(shared / "data/bike/hour.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    blocks = [token.content for token in tokens(ROOT / page) if token.info == "console"]
    lines = re.findall(r"^\$ robustcast (.*)", "".join(blocks).replace("\\\n", " "), re.MULTILINE)
    for line in lines:
        done = CliRunner().invoke(app, shlex.split(line))
        assert done.exit_code == 0, done.output
    assert len((tmp_path / "forecast.csv").read_text().splitlines()) == 25
