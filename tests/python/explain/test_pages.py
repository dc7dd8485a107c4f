"""The report as a page, and the command that writes it."""

import linecache
import os
import runpy
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import tileweave

KERNEL = """
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=-1)
def scale(n, factor):
    @T.prim_func
    def scaled(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 512), threads=128) as bx:
            held = T.alloc_fragment((512,), "float32")
            tile = T.alloc_shared((512,), "float32")
            T.copy(A[bx * 512], tile)  # </div><script>alert("`<b>`")</script> &amp;
            T.copy(tile, held)
            for i in T.Parallel(512):
                B[bx * 512 + i] = (held[i] + tile[511 - i]) / 2 * factor
    return scaled
"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def script(tmp_path):
    path = tmp_path / '<marquee x=">.py'
    path.write_text(KERNEL.replace("tilelang", "tileweave"))
    return path


def test_the_users_text_stays_text_and_the_page_needs_nothing_else(script):
    report = runpy.run_path(str(script))["scale"](1024, 2).explain()
    for html, scripts in [(report.to_html(), 1), (report._repr_html_(), 0)]:
        page = Page(html)
        assert '# </div><script>alert("`<b>`")</script> &amp;' in page.text
        assert script.name in page.text
        assert (page.tags.count("script"), page.tags.count("marquee")) == (scripts, 0)
        assert "svg" in page.tags
        assert [address[:15] for address in page.addresses] == ["data:image/png;"]


def test_a_kernel_whose_file_has_changed_shows_the_lines_that_it_was_made_from(script):
    kernel = runpy.run_path(str(script))["scale"](1024, 3)
    script.write_text("something = 'else'\n" * 30)
    linecache.checkcache()
    assert "T.copy(tile, held)" in str(kernel.explain())
    assert "something" not in str(kernel.explain())


def command(folder, body, *arguments):
    (folder / "script.py").write_text(KERNEL + body)
    path = os.pathsep.join([os.path.dirname(tileweave.__path__[0]), *sys.path])
    return subprocess.run(
        [sys.executable, "-m", "tileweave", "explain", "script.py", "--patience", "600", *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


def test_a_gpu_script_gets_one_page_though_a_launch_is_too_large_to_simulate(tmp_path):
    body = """
import sys, torch
small = torch.ones(512, device="cuda")
assert scale(512, 2)(small).sum() == 1024
large = torch.ones(int(sys.argv[2]), device="cuda")
torch.testing.assert_close(scale(len(large), 3)(large), 3 * large)
scale(768, 4)
"""
    done = command(tmp_path, body, "-o", "report.html", "--", "-o", str(1 << 24))
    assert done.returncode == 0, done.stderr
    assert "too large to simulate" in done.stderr
    page = Page((tmp_path / "report.html").read_text())
    assert page.tags.count("article") == 3
    assert f"A: float32[{1 << 24}]" in page.text


def test_a_script_that_dies_half_way_keeps_its_first_kernels(tmp_path):
    done = command(tmp_path, "import os\nscale(512, 2)\nprint('noise', flush=True)\nos._exit(3)", "--arch", "sm_80")
    assert done.returncode == 1
    assert done.stdout.startswith("scaled(A: float32[512], B: float32[512]) for sm_80")
    assert "script.py failed with status 3, so any later kernels are missing" in done.stderr


def test_a_script_that_goes_on_without_compiling_is_stopped(tmp_path):
    done = command(tmp_path, "import time\ntime.sleep(100)", "--patience", "0.5", "-o", "report.html")
    assert done.returncode == 1
    assert "was stopped after 0.5 s" in done.stderr
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "3"], "go after --, as in: -- --size 3"),
        (["-o", "nowhere/report.html"], "cannot write"),
        (["-o", "script.py"], "would overwrite the script"),
        (["-o", "script.py/report.html"], "cannot write"),
        (["--arch", "sm_60"], "or later"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(tmp_path, arguments, message):
    done = command(tmp_path, "print('ran')", *arguments)
    assert (done.returncode, message in done.stderr, "ran\n" in done.stderr) == (2, True, False)


def test_a_full_disk_is_a_message(tmp_path):
    done = command(tmp_path, "tilelang.compile(scale(64, 2))", "-o", "/dev/full")
    assert (done.returncode, "tileweave: cannot write /dev/full" in done.stderr) == (1, True)
