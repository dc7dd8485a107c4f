"""`tileweave check` and `tileweave profile`."""

import json
import os
import subprocess
import sys

import pytest

import tileweave

SCRIPT = """
import sys
import numpy as np
import tileweave
import tileweave.language as T

@tileweave.jit
def divide(rows, stride):
    @T.prim_func
    def kernel(X: T.Tensor((4, 64), "float32")):
        with T.Kernel(rows, threads=64) as row:
            for i in T.Parallel(64):
                X[row * stride, i] = X[row * stride, i] / X[row * stride, i] + 1  # </script>
    return kernel
"""


def command(folder, body, verb, *arguments):
    (folder / "script.py").write_text(SCRIPT + body)
    path = os.pathsep.join([os.path.dirname(tileweave.__path__[0]), *sys.path])
    words = [sys.executable, "-m", "tileweave", verb, "script.py", *arguments]
    environment = {**os.environ, "PYTHONPATH": path}
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, timeout=600, check=False)


@pytest.mark.parametrize(
    ("body", "options", "status", "verdict"),
    [
        ("divide(4, 1)(np.zeros((4, 64), 'f'))", [], 0, "PASSED: script.py ran 1 kernel under 2 seeds\n"),
        ("divide(4, 1)(np.zeros((4, 64), 'f'))", ["--check-nans"], 1, "has a fault:\nNaN made by 0 / 0"),
        ("try: divide(4, 0)(np.ones((4, 64), 'f'))\nexcept Exception: pass", [], 1, "has a fault:\nrace on `X`"),
        ("divide(4, 1)", [], 1, "launched no kernel"),
        ("sys.exit(int(sys.argv[1]))", ["--", "3"], 1, "status 3\nTo repeat it: tileweave check script.py --seeds=2"),
        ("import time; time.sleep(100)", ["--timeout=0.1"], 1, "was stopped after 0.1 s"),
    ],
    ids=["clean", "nan", "caught race", "no launch", "status", "timeout"],
)
def test_check_gives_one_verdict_and_a_status(tmp_path, body, options, status, verdict):
    done = command(tmp_path, body, "check", "--seeds=2", *options)
    assert (done.returncode, verdict in done.stdout) == (status, True), done.stdout + done.stderr


def test_profile_gives_a_table_a_page_and_a_trace_and_tells_kernels_apart(tmp_path):
    body = """
x = np.ones((4, 64), "f")
for rows in (2, 3, 3):
    divide(rows, 1)(x)
assert x[:, 0].tolist() == [2, 2, 2, 1]
"""
    done = command(tmp_path, body, "profile", "--sim", "-o", "page.html", "--trace", "trace.json")
    assert done.returncode == 0, done.stderr
    labels = [line for line in done.stdout.splitlines() if line.startswith("==")]
    assert labels == ["== kernel (script.py:10): rows=2", "== kernel (script.py:10): rows=3"]
    page = (tmp_path / "page.html").read_text()
    assert (page.count("the timeline of each role"), page.count("</script>"), page.count(": rows=3</a>")) == (2, 1, 1)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "thread_name" for event in events) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "--seeds=0"], "--seeds must be positive"),
        (["check", "--first-seed=-1"], "seeds must be from 0"),
        (["profile", "--trace", "script.py"], "would overwrite the script"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, arguments, message):
    done = command(tmp_path, "", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True)
