"""Every public name explains itself, and type checkers can see the extension."""

import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import tileweave

PACKAGE = Path(tileweave.__file__).parent
MODULES = [
    "tileweave",
    *(found.name for found in pkgutil.walk_packages([str(PACKAGE)], "tileweave.") if "._" not in found.name),
]


def is_documented(thing):
    """A dataclass or a named tuple makes up a docstring that only repeats its signature."""
    text = inspect.getdoc(thing) if not inspect.isclass(thing) else thing.__doc__
    made_up = inspect.isclass(thing) and (text or "").startswith((f"{thing.__name__}(", "An enumeration"))
    return bool(text) and not made_up


def public_things(module):
    """Functions, classes and their members. A constant has no docstring of its own, so its class speaks for it."""
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing) or inspect.isroutine(thing):
            yield name, thing
            continue
        kind = thing if inspect.isclass(thing) else type(thing)
        if not kind.__module__.startswith("tileweave"):
            continue
        yield kind.__name__, kind
        for base in kind.__mro__:
            for member_name, member in vars(base).items() if base.__module__.startswith("tileweave") else ():
                is_code = inspect.isroutine(member) or isinstance(member, property)
                if is_code and not member_name.startswith("_"):
                    yield f"{kind.__name__}.{member_name}", inspect.getattr_static(kind, member_name)


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(name)
    assert module.__doc__
    assert sorted({label for label, thing in public_things(module) if not is_documented(thing)}) == []


def test_the_extension_has_a_stub_with_all_its_names():
    assert (PACKAGE / "py.typed").exists()
    statements = ast.parse((PACKAGE / "_core.pyi").read_text()).body
    declared = {getattr(statement, "name", None) or getattr(statement, "target", statement) for statement in statements}
    names = {getattr(each, "id", each) for each in declared}
    assert {name for name in dir(tileweave._core) if not name.startswith("__")} <= names
