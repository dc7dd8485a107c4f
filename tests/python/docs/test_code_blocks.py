"""The code in the manual runs. docs/testing.md says how a page marks its blocks."""

import ast
import re
import runpy
import subprocess
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[3]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
# The other pages may name the simulator, or keep their tensors on the CPU.
ALSO_FOR_THE_GPU = {"README.md", "tutorial.md", "language.md", "host-api.md", "cpp.md"}
LANGUAGES = {"python", "cpp", "cmake", "output", "sh", "text", ""}


class Block(NamedTuple):
    language: str
    mark: str
    line: int
    code: str


def blocks_of(text):
    fences = re.finditer(r"^( *)```(\S*) *(.*)\n((?s:.*?))^\1```$", text, re.MULTILINE)
    return [Block(m[2], m[3], text.count("\n", 0, m.start(4)) + 1, textwrap.dedent(m[4])) for m in fences]


def runnable(page, language):
    return [block for block in blocks_of(page.read_text()) if block.language == language and not block.mark]


def program(blocks):
    """The blocks as one file, each at the line that it has in its page."""
    text = ""
    for block in blocks:
        text += "\n" * (block.line - 1 - text.count("\n")) + block.code
    return text


def is_printed(shown, printed):
    """Whether the lines of `shown` are consecutive in `printed`. Places in files may differ, and `...` is anything."""

    def plain(text):
        return re.sub(r"\S+\.(py|cpp):\d+", "PLACE", text)

    return re.search(".*".join(map(re.escape, plain(shown).strip().split("..."))), plain(printed), re.DOTALL)


def check_output(page, language, printed):
    """An output block belongs to the code that last came before it."""
    latest = None
    for block in blocks_of(page.read_text()):
        if block.language == "output" and latest == language:
            assert is_printed(block.code, printed), f"{page.name}:{block.line} shows what is not in:\n{printed}"
        latest = block.language if block.language in ("python", "cpp") else latest


def pages(language=None):
    return [
        pytest.param(
            page, id=str(page.relative_to(ROOT)), marks=[] if page.name in ALSO_FOR_THE_GPU else pytest.mark.sim
        )
        for page in PAGES
        if language is None or runnable(page, language)
    ]


@pytest.mark.parametrize("page", pages("python"))
def test_the_python_of_a_page_runs(page, target, tmp_path, monkeypatch, capsys):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(program(runnable(page, "python")))
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    if target == "sim":
        check_output(page, "python", capsys.readouterr().out)


@pytest.mark.parametrize("page", pages("cpp"))
def test_the_cpp_of_a_page_builds_with_its_cmake_and_runs(page, target, cpp_package, tmp_path):
    (tmp_path / "main.cpp").write_text(program(runnable(page, "cpp")))
    (tmp_path / "CMakeLists.txt").write_text(program(runnable(page, "cmake")))
    configure = ["cmake", "-S", ".", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={cpp_package}"]
    for command in (configure, ["cmake", "--build", "build"], ["build/app"]):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
    if target == "sim":
        check_output(page, "cpp", done.stdout)


@pytest.mark.parametrize("page", pages())
def test_a_block_that_does_not_run_is_a_true_quotation_or_a_short_fragment(page):
    text = page.read_text()
    blocks = blocks_of(text)
    assert len(re.findall("^ *```", text, re.MULTILINE)) == 2 * len(blocks)
    assert {block.language for block in blocks} <= LANGUAGES
    fragments = [block for block in blocks if block.mark == "fragment"]
    assert len(fragments) <= 3, "make the others run"
    for block in fragments:
        assert block.code.count("\n") <= 12, f"make the block at line {block.line} run"
        if block.language == "python":
            ast.parse(block.code)
    for block in blocks:
        if block.mark not in ("", "fragment"):
            source = (ROOT / block.mark.removeprefix("from ")).read_text()
            assert " ".join(block.code.split()) in " ".join(source.split()), f"the quotation at line {block.line}"


def test_blocks_keep_their_lines_and_output_is_compared():
    blocks = blocks_of("a\n```python\nx = 1\n```\n- b\n  ```python fragment\n  y\n  ```\n")
    assert blocks == [("python", "", 3, "x = 1\n"), ("python", "fragment", 7, "y\n")]
    assert program(blocks) == "\n\nx = 1\n\n\n\ny\n"
    assert is_printed("race at a.py:3\n...\nend\n", "start\nrace at /tmp/b.py:40\nmore\nend\n")
    assert not is_printed("race at a.py:3\nend\n", "race at a.py:3\nmore\nend\n")
