"""A function together with its rewritten code."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import sys
import weakref
from collections.abc import Container, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from .. import _core
from ._places import Place
from ._rewriter import FRAME, Rewriter, last_name, parameters_of
from ._source import POSTPONED_ANNOTATIONS, Source, enclosing_locals, parse, postpones_annotations, read_source
from ._source_versions import remember_recompiled, remember_source
from ._tracer import error

_STAGED_NAME = "_tw_staged"


def _class_around(function: FunctionType) -> str:
    """The innermost class, which decides how names with two leading underscores are mangled."""
    path = function.__qualname__.split(".")
    classes = [name for name, after in itertools.pairwise(path) if "<locals>" not in (name, after)]
    return classes[-1] if classes and classes[-1].isidentifier() else ""


def _find_code(code: CodeType) -> CodeType:
    inner = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return inner if inner.co_name == _STAGED_NAME else _find_code(inner)


class _Rewritten:
    """All that depends on a function's source alone. A factory makes many functions from one source."""

    def __init__(self, function: FunctionType) -> None:
        self.source: Source = read_source(function)
        definition = self.source.definition
        parameters = parameters_of(definition.args)
        self.references = {p.arg: mark for p in parameters if (mark := last_name(p.annotation)) in ("Ref", "Var")}
        annotations = [parameter.annotation for parameter in parameters if parameter.annotation]
        code = function.__code__
        rewriter = Rewriter(definition, [*code.co_varnames, *code.co_cellvars, *code.co_freevars])
        self._body = rewriter.body()
        self.declared, self.typed, self.assigned = rewriter.declared, rewriter.typed, rewriter.assigned
        self.annotation_names = rewriter.annotation_names | {
            part.id for annotation in annotations for part in ast.walk(annotation) if isinstance(part, ast.Name)
        }
        self.locations: dict[int, _core.Location] = {}
        self._codes: dict[tuple[str, ...], CodeType] = {}

    def code(self, function: FunctionType, free_names: tuple[str, ...]) -> CodeType:
        if free_names not in self._codes:
            self._codes[free_names] = self._compile(function, free_names)
        return self._codes[free_names]

    def _compile(self, function: FunctionType, free_names: tuple[str, ...]) -> CodeType:
        """Compiles the body within a function that has the free names, and never runs that."""
        owner = _class_around(function)
        inner = f"class {owner}:\n  def {_STAGED_NAME}(): pass" if owner else f"def {_STAGED_NAME}(): pass"
        if owner and owner not in free_names:
            inner = f"global {owner}\n {inner}"  # The body may name its class.
        module = parse(f"def outer({', '.join((FRAME, *free_names))}):\n {inner}")
        staged = next(n for n in ast.walk(module) if isinstance(n, ast.FunctionDef) and n.name == _STAGED_NAME)
        given = self.source.definition.args

        def bare(parameters: list[ast.arg]) -> list[ast.arg]:
            return [ast.arg(parameter.arg) for parameter in parameters]

        vararg, kwarg = (each and ast.arg(each.arg) for each in (given.vararg, given.kwarg))
        no_defaults: list[ast.expr | None] = [None] * len(given.kwonlyargs)
        staged.args = ast.arguments(
            bare(given.posonlyargs), bare(given.args), vararg, bare(given.kwonlyargs), no_defaults, kwarg, []
        )
        staged.body = self._body
        ast.copy_location(staged, self.source.definition)
        flags = function.__code__.co_flags & POSTPONED_ANNOTATIONS
        compiled = compile(
            ast.fix_missing_locations(module), function.__code__.co_filename, "exec", flags, dont_inherit=True
        )
        code = _find_code(compiled).replace(co_name=function.__code__.co_name)
        remember_recompiled(code, self.source.lines)
        return code


# By the identity of the code: code objects compare equal even when their files or local annotations differ.
_rewritten: dict[int, _Rewritten] = {}


def _rewrite(function: FunctionType) -> _Rewritten:
    key = id(function.__code__)
    if key not in _rewritten:
        _rewritten[key] = _Rewritten(function)
        weakref.finalize(function.__code__, _rewritten.pop, key, None)
    return _rewritten[key]


def _snapshot(cell: CellType) -> CellType:
    try:
        return CellType(cell.cell_contents)
    except ValueError:
        return cell  # Not yet assigned, as the name of a recursive macro is.


class Closure:
    """The variables that a function sees around it, as they are when its decorator runs."""

    def __init__(self, function: Any) -> None:
        function = inspect.unwrap(function)
        if not isinstance(function, FunctionType):
            raise TypeError(f"expected a Python function, but got a {type(function).__name__}")
        self.function = function
        remember_source(function)
        names = function.__code__.co_freevars
        self.live_cells = dict(zip(names, function.__closure__ or (), strict=True))
        self.cells = {name: _snapshot(cell) for name, cell in self.live_cells.items()}
        # A variable that only postponed annotations mention is not in the closure. Python 3.14 postpones them all.
        is_postponed = postpones_annotations(function) or sys.version_info >= (3, 14)
        self.outer = enclosing_locals(function) if is_postponed and "<locals>" in function.__qualname__ else {}


class StagedFunction:
    def __init__(self, closure: Closure) -> None:
        self.function = closure.function
        self._rewritten = _rewrite(self.function)
        needed = sorted(self._rewritten.annotation_names & closure.outer.keys())
        self._cells = {name: CellType(closure.outer[name]) for name in needed} | closure.cells
        self._live_cells = closure.live_cells
        self._code = self._rewritten.code(self.function, tuple(self._cells))

    @property
    def references(self) -> dict[str, str]:
        """The parameters that are annotated "Ref", or with its older name "Var"."""
        return self._rewritten.references

    @property
    def declared(self) -> list[str]:
        """The parameters that the body annotates."""
        return self._rewritten.declared

    @property
    def typed(self) -> list[str]:
        """Those of them that are asked for their `dtype` before that."""
        return self._rewritten.typed

    @property
    def definition(self) -> ast.FunctionDef:
        return self._rewritten.source.definition

    @property
    def assigned(self) -> set[str]:
        """The names that the body binds."""
        return self._rewritten.assigned

    @property
    def file(self) -> str:
        return self._rewritten.source.file

    def location(self, line: int | None = None, caller: _core.Location | None = None) -> _core.Location:
        """The location of `line`, or by default of the `def`."""
        source, known = self._rewritten.source, self._rewritten.locations
        line = line or source.definition.lineno
        if caller is not None:
            return _core.Location(source.file, line, source.text(line), caller)
        if line not in known:
            known[line] = _core.Location(source.file, line, source.text(line), _core.Location())
        return known[line]

    def parameter_location(self, name: str) -> _core.Location:
        parameters = parameters_of(self._rewritten.source.definition.args)
        return self.location(next((parameter.lineno for parameter in parameters if parameter.arg == name), None))

    def annotation(self, name: str, earlier: Mapping[str, Any]) -> Any:
        """The signature's annotation of a parameter. A postponed one may mention the `earlier` parameters."""
        annotation = self.function.__annotations__.get(name)
        # Unless all annotations are postponed, a string is the name of a type, or else was put in quotes by hand.
        if not isinstance(annotation, str) or (annotation.isidentifier() and not postpones_annotations(self.function)):
            return annotation
        names = {key: value for key, value in earlier.items() if key not in self.function.__globals__}
        for key, cell in self._cells.items():
            with contextlib.suppress(ValueError):
                names[key] = cell.cell_contents
        try:
            # As globals, so that a comprehension in the annotation sees them too.
            return eval(annotation, self.function.__globals__ | names)
        except NameError as unknown:
            raise error(f"in the annotation of `{name}`, {unknown}") from None

    def bound_to(self, frame: object, traced_cells: Container[int]) -> FunctionType:
        """A variable around the function is shared if it still has its value, or is among `traced_cells`."""
        cells = self._cells | {FRAME: CellType(frame)}
        for name, cell in self._live_cells.items():
            if id(cell) in traced_cells or Place(cell).get() is Place(cells[name]).get():
                cells[name] = cell
        closure = tuple(cells[name] for name in self._code.co_freevars)
        function = self.function
        staged = FunctionType(self._code, function.__globals__, function.__name__, function.__defaults__, closure)
        staged.__kwdefaults__ = function.__kwdefaults__
        staged.__qualname__ = function.__qualname__
        return staged
