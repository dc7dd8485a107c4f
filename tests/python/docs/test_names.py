"""What the manual names exists."""

import pkgutil
import re
from pathlib import Path

import pytest

import tileweave.language as T
from tileweave.language import _spellings

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MISSING = {name for names in _spellings.MISSING.values() for name in names.split()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_names_of_a_page_exist(page):
    text = page.read_text()
    assert [name for name in re.findall(r"\bT\.(\w+)", text) if not hasattr(T, name) and name not in MISSING] == []
    for path in re.findall(r"`@?(tileweave(?:\.\w+)+)", text):
        pkgutil.resolve_name(path)


def test_the_cpp_page_has_every_call_of_the_builder():
    header = (ROOT / "include/tileweave/builder.h").read_text().split("class Builder")[1].split("private:")[0]
    declared = set(re.findall(r"^  \w+ (\w+)\(", header, re.MULTILINE)) - {"Builder"}
    assert set(re.findall(r"\bb\.(\w+)", (ROOT / "docs/cpp.md").read_text())) == declared


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`(\w+/[\w/.]+)`", (ROOT / "docs/architecture.md").read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "src" / path).exists()] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(\S+)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_every_name_of_the_language_is_in_the_manual():
    """Types are described by family, and the `_nbi`, `_warp` and `_block` forms with their plain one."""
    words = {word for page in PAGES for word in re.findall(r"\w+", page.read_text())}
    names = [name for name in T.__all__ if not isinstance(getattr(T, name), T.dtype) and name not in words]
    assert [name for name in names if re.sub("(_nbi)?(_warp|_block)?$", "", name) not in words] == []


def test_the_figures_of_the_readme_are_in_one_row_each_of_the_performance_page():
    speed = (ROOT / "README.md").read_text().split("## Speed")[1].split("\n## ")[0]
    headlines = [set(re.findall(r"\b\d{3}\b", row)) for row in speed.splitlines() if "TFLOP/s" in row]
    rows = [set(re.findall(r"\b\d{3}\b", row)) for row in (ROOT / "docs/performance.md").read_text().splitlines()]
    assert headlines
    assert [figures for figures in headlines if not any(figures <= row for row in rows)] == []
