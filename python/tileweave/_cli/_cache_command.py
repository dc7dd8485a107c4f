"""`tileweave cache`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .._build import _cache

_DESCRIPTION = "Shows or empties the cache of compiled kernels and tuning results. Other files are left alone."


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("cache", help=_DESCRIPTION, description=_DESCRIPTION, allow_abbrev=False)
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show")


def summary() -> str:
    """Raises OSError if the folder cannot be listed, and ValueError if the limit is no number."""
    switched_off = "" if _cache.is_cache_enabled() else "; switched off by TILEWEAVE_DISABLE_CACHE"
    return f"{_cache.folder()}: {_amount(_cache.entries())} of {_cache.limit_bytes() >> 20} MB{switched_off}"


def _amount(entries: Sequence[_cache.File]) -> str:
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{len(entries)} {noun}, {sum(entry.size for entry in entries) / 2**20:.1f} MB"


def _clear() -> str:
    before = _cache.entries()
    _cache.clear()
    if stuck := set(before) & set(_cache.entries()):
        raise OSError(f"cannot remove {_amount(list(stuck))} from {_cache.folder()}")
    return f"removed {_amount(before)} from {_cache.folder()}"


def main(action: str) -> int:
    try:
        print(_clear() if action == "clear" else summary())
    except (OSError, ValueError) as error:
        print(f"tileweave cache: {error}", file=sys.stderr)
        return 1
    return 0
