"""Runs programs written for TileLang as they are."""

from __future__ import annotations

import sys

from .._base._settings import setting, switched_on
from ._importer import AliasFinder

__all__ = ["install"]

_finder = AliasFinder()


def install() -> None:
    """Makes `import tilelang`, with its submodules and its `tvm`, give tileweave in this process.

    Nothing else hides an installed TileLang. Raises RuntimeError if that has been imported already.
    """
    if _finder in sys.meta_path:
        return
    if "tilelang" in sys.modules:
        raise RuntimeError("TileLang itself has been imported; call tileweave.compat.install() before that")
    sys.meta_path.insert(0, _finder)


def _start_program() -> None:
    """What `tileweave run` does in each process."""
    install()
    if switched_on("SIMULATE"):
        from ._cuda_on_cpu import redirect_when_imported

        redirect_when_imported()
    if folder := setting("EXPLAIN_INTO"):
        from .._explain._recording import record_into

        record_into(folder)
