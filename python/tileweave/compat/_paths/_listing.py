"""How the tables of import paths are written."""

from __future__ import annotations

Modules = dict[str, dict[str, str]]


def names_in(module: str, names: str) -> dict[str, str]:
    """`names` are split by spaces."""
    return {name: f"{module}:{name}" for name in names.split()}


def all_of(*modules: str) -> dict[str, str]:
    return {"*": " ".join(modules)}
