"""Installs the last commit as a wheel, as an sdist and from git, each into a clean environment, and uses it there.

Each environment is tried bare, then with torch, then beside TileLang. Every way compiles the whole library, so set
CMAKE_CXX_COMPILER_LAUNCHER=ccache to pay for that once.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WAYS = ("wheel", "sdist", "git")
IMPORT_TILELANG = """
import contextlib, io
try:
    with contextlib.redirect_stdout(io.StringIO()):
        import tilelang
except Exception as error:
    print(repr(error))
"""


class Environment:
    """A new virtual environment, whose commands run in an empty folder and see nothing of the checkout."""

    def __init__(self, python: str, folder: Path) -> None:
        self.folder = folder
        self.variables = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TILEWEAVE_"))},
            "TILEWEAVE_CACHE_DIR": str(folder / "cache"),
            "TILELANG_CACHE_DIR": str(folder / "cache"),
            # Sources that lie alike below these two look alike to ccache, wherever pip unpacks them.
            "TMPDIR": str(folder),
            "CCACHE_BASEDIR": str(folder.parent),
            "SKBUILD_BUILD_DIR": "build",
        }
        folder.mkdir()
        self.run(python, "-m", "venv", "venv")
        self.site = Path(self.python("-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())

    def run(self, *command: object) -> str:
        words = [str(word) for word in command]
        done = subprocess.run(words, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"{done.stdout}{done.stderr}\nfailed: {' '.join(words)}")
        return done.stdout

    def python(self, *arguments: object) -> str:
        return self.run(self.folder / "venv/bin/python", *arguments)

    def pip(self, *arguments: object) -> None:
        self.python("-m", "pip", "--disable-pip-version-check", *arguments)

    def use(self, company: str, extra: str) -> None:
        script = shutil.copy(ROOT / "tools/use_installed.py", self.folder)
        print(f"  {company}: {self.python(script, company, extra).splitlines()[-1]}", flush=True)


def requirement(way: str, python: str, source: Path) -> str:
    if way == "git":
        return f"git+{source.as_uri()}"
    builder = Environment(python, source.parent / "builder")
    builder.pip("install", "build")
    products = Path(tempfile.mkdtemp(dir=source.parent))
    builder.python("-m", "build", f"--{way}", "--outdir", products, source)
    shutil.rmtree(builder.folder)
    shutil.rmtree(source / "build", ignore_errors=True)
    (product,) = products.iterdir()
    return str(product)


def add_torch(environment: Environment, borrowed: Path | None) -> bool:
    if borrowed is None:
        environment.pip("install", "torch")
    elif borrowed.parent.name == environment.site.parent.name:
        (environment.site / "torch.pth").write_text(f"{borrowed}\n")
    else:
        print(f"  torch and TileLang: NOT TRIED, as the borrowed torch is for {borrowed.parent.name}", flush=True)
        return False
    return True


def check(way: str, python: str, source: Path, options: argparse.Namespace) -> None:
    print(f"{way} on {python}", flush=True)
    environment = Environment(python, source.parent / "user")
    environment.pip("install", "--no-compile", requirement(way, python, source))
    environment.pip("install", "--no-compile", f"tileweave[{options.extra}]")  # As `tileweave doctor` advises.
    environment.use("alone", options.extra)
    if add_torch(environment, options.borrow_torch):
        environment.use("torch", options.extra)
        environment.pip("install", "--no-compile", *options.tilelang)
        if failure := environment.python("-c", IMPORT_TILELANG).strip():
            print(f"  tilelang: NOT TRIED, as TileLang by itself fails to import here: {failure}", flush=True)
        else:
            environment.use("tilelang", options.extra)
    shutil.rmtree(environment.folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--extra", choices=("cu12", "cu13", "nvshmem"), default="cu13")
    parser.add_argument("--borrow-torch", type=Path, metavar="SITE_PACKAGES", help="instead of downloading it")
    parser.add_argument("--tilelang", nargs="+", default=["tilelang"], metavar="REQUIREMENT", help="such as a wheel")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tileweave-install-") as scratch:
        source = Path(scratch) / "source"
        subprocess.run(["git", "clone", "--quiet", ROOT, source], check=True)
        for python in options.pythons:
            for way in options.ways:
                check(way, python, source, options)


if __name__ == "__main__":
    main()
