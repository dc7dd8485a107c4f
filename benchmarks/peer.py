"""Gives an example's own source to TileLang, with nothing changed but the name of the package."""

import functools
import importlib
import re
import sys
import tempfile
import time
from pathlib import Path

import tileweave.language as T

FOLDERS = [Path(__file__).parent, Path(__file__).parent.parent / "examples"]
PREFIX = "tilelang_"


class PeerFailed(Exception):
    pass


@functools.cache
def _renamed_sources():
    """A folder on the import path with a copy of each module; they import one another's copies."""
    folder = tempfile.TemporaryDirectory()
    paths = [path for parent in FOLDERS for path in parent.glob("*.py")]
    siblings = "|".join(path.stem for path in paths)
    for path in paths:
        text = path.read_text().replace("tileweave", "tilelang")
        text = re.sub(rf"^import ({siblings})$", rf"import {PREFIX}\1 as \1", text, flags=re.MULTILINE)
        Path(folder.name, PREFIX + path.name).write_text(text)
    sys.path.append(folder.name)
    importlib.import_module("tilelang").disable_cache()
    return folder


def compile_with_tilelang(example, arguments):
    """The kernel, and the milliseconds that its cold compile took."""
    _renamed_sources()
    language = importlib.import_module("tilelang.language")
    symbol = type(T.dynamic("n"))
    arguments = [language.dynamic(value.name) if isinstance(value, symbol) else value for value in arguments]
    try:
        function = getattr(importlib.import_module(PREFIX + example.__module__), example.__name__)
        start = time.perf_counter()
        kernel = function.compile(*arguments)
    except Exception as error:
        raise PeerFailed(f"{type(error).__name__}: {str(error)[-300:]}") from error
    return kernel, 1e3 * (time.perf_counter() - start)
