"""Shows how the CUDA that two commits generate differs, over the benchmark's rows and generated programs.

    python tools/diff_cuda.py main            # against the working tree, as `make build` left it
    python tools/diff_cuda.py v1 v2 --stat

Both sides compile the working tree's programs, which include every example. A change that only moves code leaves all
of the text as it was, and the exit status is then 0.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def built_package(version: str) -> Path:
    """The folder to import that version from. It may be one already; a commit is built once, under build/."""
    if Path(version, "tileweave").is_dir():
        return Path(version).resolve()
    commit = subprocess.check_output(["git", "rev-parse", "--verify", f"{version}^{{commit}}"], cwd=ROOT, text=True)
    tree = ROOT / "build" / "commits" / commit.strip()
    if not tree.exists():
        archive = subprocess.check_output(["git", "archive", tree.name], cwd=ROOT)
        tree.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DTILEWEAVE_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
    subprocess.run(["cmake", "-S", tree, "-B", tree / "build", "-G", "Ninja", *options], stdout=sys.stderr, check=True)
    subprocess.run(["cmake", "--build", tree / "build", "--target", "_core"], stdout=sys.stderr, check=True)
    return tree / "python"


def write_sources(package: Path, folder: Path, programs: int) -> None:
    paths = os.pathsep.join(map(str, [package, ROOT / "benchmarks", ROOT / "tests" / "python"]))
    command = [sys.executable, str(ROOT / "tools" / "write_cuda.py"), str(folder), str(programs)]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", help="a commit, or a folder that holds a built `tileweave` package")
    parser.add_argument("new", nargs="?", default=str(ROOT / "python"))
    parser.add_argument("--programs", type=int, default=200, help="how many generated programs")
    parser.add_argument("--stat", action="store_true", help="only count the lines that differ")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for side in ("old", "new"):
            write_sources(built_package(getattr(options, side)), Path(folder, side), options.programs)
        form = "--stat=160" if options.stat else "--patch"
        return subprocess.run(["git", "diff", "--no-index", form, "old", "new"], cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
