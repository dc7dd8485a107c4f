"""How the tables of import paths are written."""

from __future__ import annotations

Modules = dict[str, dict[str, str]]

# The import works, so that the rest of a program can run; using the name raises NotImplementedError.
ABSENT = "absent"


def names_in(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


def absent(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, ABSENT)
