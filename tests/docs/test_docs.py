"""What the docs link to and name must exist."""

import importlib
import re
from pathlib import Path

import click
import pytest

from proxy.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def text_of(page):
    return page.read_text(encoding="utf-8")


def anchors_of(page):
    titles = re.findall(r"^#+ (.+)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def is_accepted(line):
    command, words = main, line.split()
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.get_command(click.Context(command), words.pop(0))
    if command is None:
        return False
    flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line)) <= {*flags, "--help"}


@each_page
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", text_of(page)))
    assert [link for link in links if not resolves(link, page)] == []


@each_page
def test_commands_and_their_flags_exist(page):
    start = r"(?:^|^    |`|; |uv run )tokenthrift "
    lines = re.findall(start + r"([a-z][^`#;\n]*)", text_of(page), re.MULTILINE)
    assert [line for line in lines if not is_accepted(line.partition(" -- ")[0])] == []


@each_page
def test_named_source_files_exist(page):
    folders = "proxy|routing_rules|serializers|grafana|benchmarks|examples|tests"
    paths = re.findall(rf"`((?:{folders})/[\w./]+)`", text_of(page))
    modules = re.findall(r"python -m (benchmarks\.\w+)", text_of(page))
    paths += [module.replace(".", "/") for module in modules]
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / f"{p}.py").exists())] == []


@pytest.mark.parametrize(
    "name", [*sorted(p.stem for p in ROOT.glob("benchmarks/*.py")), "speed.__main__"]
)
def test_a_benchmark_can_be_started(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__
