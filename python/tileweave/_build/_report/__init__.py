"""Shows what the compiler did. The compiler supplies the facts, and this package formats them."""

from __future__ import annotations

from ... import _core
from ..._base._target import Target
from .. import _toolchain
from .._recipe import Recipe
from . import _html, _text


class Report:
    """What the compiler did with a kernel. `print` it, or let a notebook show it."""

    def __init__(self, recipe: Recipe, log: str) -> None:
        # Only the assembler knows the registers, and a kernel for the simulator has not been through it.
        assembled = recipe.varied(target=Target("cuda", recipe.options.target.arch))
        log = assembled.make()[1] if recipe.options.target.simulated else log
        _toolchain.prepare()
        self._data = _core.explain(recipe.function, assembled.core_options(), log)

    def __repr__(self) -> str:
        return _text.describe(self._data)

    def _repr_html_(self) -> str:
        return _html.embedded(_html.article(self._data))

    def to_html(self) -> str:
        """A whole page, which needs no other file and no network."""
        return _html.page(self._data.name, [(_html.label(self._data), _html.article(self._data))])
