"""`tileweave run` puts this folder on PYTHONPATH, so that each Python process of the program starts here."""

import importlib.machinery
import importlib.util
import os
import sys


def _start_tileweave() -> None:
    # The program may start an interpreter that has no tileweave, or cannot load it.
    try:
        from tileweave import compat
    except ImportError:
        return
    compat._start_program()


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    _run_hidden_sitecustomize()
finally:
    _start_tileweave()
