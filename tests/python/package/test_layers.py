"""import-linter holds the layers of the package. This covers the one way round them that it cannot see."""

import ast
import pkgutil
from pathlib import Path

import tileweave

PACKAGE = Path(tileweave.__file__).parent


def names_taken_from_the_top(path):
    depth = len(path.relative_to(PACKAGE).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.level, node.module) in ((depth, None), (0, "tileweave")):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name == "tileweave")


def test_no_module_imports_a_public_name_from_the_top():
    """`from .. import jit` would reach any layer from any other."""
    modules = {module.name for module in pkgutil.iter_modules([str(PACKAGE)])}
    taken = [(path.name, name) for path in PACKAGE.rglob("*.py") for name in names_taken_from_the_top(path)]
    assert taken
    assert [(file, name) for file, name in taken if name not in modules] == []
