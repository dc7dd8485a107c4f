"""Shows what the compiler did. The compiler supplies the facts, and this package formats them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ... import _core
from ..._base._target import Target
from .. import _toolchain
from .._recipe import Recipe
from . import _html, _plain_data, _text, _verdict
from ._markup import Content, Markup


class Report:
    """What the compiler did with a kernel. `print` it, or let a notebook show it."""

    def __init__(self, recipe: Recipe, log: str, sizes: Mapping[str, int] | None = None) -> None:
        self._arguments = dict(recipe.arguments)
        self._work = _verdict.count_work(recipe, sizes or {})
        # Only the assembler knows the registers, and a kernel for the simulator has not been through it.
        assembled = recipe.varied(target=Target("cuda", recipe.options.target.arch))
        log = assembled.make()[1] if recipe.options.target.simulated else log
        _toolchain.prepare()
        self._data = _core.explain(recipe.function, assembled.core_options(), log)

    def __repr__(self) -> str:
        return _text.describe(self._data, self._arguments, self._work)

    def _repr_html_(self) -> str:
        return _html.embedded(self._article())

    def _article(self, measured: Content | None = None) -> Markup:
        work = self._work
        counted = _html.work(_verdict.verdict(work), _verdict.figures(work), _verdict.caveats(work))
        return _html.article(self._data, self._arguments, counted if measured is None else measured)

    def to_html(self) -> str:
        """A whole page, which needs no other file and no network."""
        return _html.page(self._data.name, [(_html.label(self._data), self._article())])

    def to_dict(self) -> dict[str, Any]:
        """The facts as plain data that JSON can hold, with a "version", for tests to assert on."""
        return _plain_data.to_dict(self._data, self._work)
