"""Gives an example's own source to TileLang, with nothing changed but the name of the package."""

import importlib
import re
import sys
from pathlib import Path

import tileweave.language as T

FOLDERS = [Path(__file__).parent, Path(__file__).parent.parent / "examples"]
PREFIX = "tilelang_"


def renamed(source):
    """`tileweave.utils` keeps its name. The examples ask it about the GPU, and TileLang has no such functions."""
    return re.sub(r"tileweave(?!\.utils)", "tilelang", source)


def write_renamed_sources(folder):
    """A copy of each module for TileLang. They import one another's copies."""
    paths = [path for parent in FOLDERS for path in parent.glob("*.py")]
    siblings = "|".join(path.stem for path in paths)
    for path in paths:
        text = renamed(path.read_text())
        text = re.sub(rf"^import ({siblings})$", rf"import {PREFIX}\1 as \1", text, flags=re.MULTILINE)
        Path(folder, PREFIX + path.name).write_text(text)


def on_tilelang(example, arguments, folder):
    """The copy of `example` that was written to `folder`, and `arguments` in TileLang's terms."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    language = importlib.import_module("tilelang.language")
    symbol = type(T.dynamic("n"))
    arguments = [language.dynamic(value.name) if isinstance(value, symbol) else value for value in arguments]
    return getattr(importlib.import_module(PREFIX + example.__module__), example.__name__), arguments
