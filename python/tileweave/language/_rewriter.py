"""Rewrites a function so that the syntax Python does not let objects overload goes through a `Frame`.

    if c:                          _tw_.at(1)
        x = a and b                _tw_1 = _tw_.branch(_tw_.read("c", c))
                                   if _tw_1.then():
                                       _tw_.at(2)
                                       x = _tw_.bind("x", _tw_.both(_tw_.read("a", a), lambda: ..., False))
                                   _tw_1.end()

The frame sees each use of a name, an item or an attribute. Arithmetic and calls are left to the values themselves.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

FRAME = "_tw_"

_COMPILE_TIME_TYPES = frozenset({"int", "float", "bool", "str", "tuple", "list", "dict", "dtype", "DataType"})
_OWN_NAMESPACES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_STAGED_BUILTINS = frozenset({"range", "min", "max", "any", "all", "bool", "int", "float"})


def parameters_of(arguments: ast.arguments) -> list[ast.arg]:
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]


def last_name(expression: ast.expr | None) -> str:
    """`Ref`, for both `Ref` and `T.Ref`."""
    if isinstance(expression, ast.Attribute):
        return expression.attr
    return expression.id if isinstance(expression, ast.Name) else ""


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _method(owner: str, name: str, *args: ast.expr | str | int) -> ast.Call:
    operands = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    return ast.Call(ast.Attribute(_load(owner), name, ast.Load()), operands, [])


def _call(name: str, *args: ast.expr | str | int) -> ast.Call:
    return _method(FRAME, name, *args)


def _assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _deferred(value: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), value)


def _stored_names(trees: Iterable[ast.AST]) -> set[str]:
    parts = (part for tree in trees for part in ast.walk(tree))
    return {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _names_replaced_by(statement: ast.stmt) -> list[str]:
    """The names that a statement binds or deletes without an assignment."""
    if isinstance(statement, _OWN_NAMESPACES):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    targets = statement.targets if isinstance(statement, ast.Delete) else []
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _binds_inline(expression: ast.expr) -> bool:
    """A `:=` would bind in the lambda that defers it, so such an expression stays plain Python."""
    return any(isinstance(part, ast.NamedExpr) for part in ast.walk(expression))


def _with_scales_unpacked(items: list[ast.withitem]) -> list[ast.withitem]:
    """To Python, `T.Scale(...) as unit, count` has a second context manager."""
    match items:
        case [
            ast.withitem(ast.Call(ast.Attribute(attr="Scale") | ast.Name("Scale")) as scale, ast.Name() as unit),
            ast.withitem(ast.Name(count), None),
            *rest,
        ]:
            both = ast.Tuple([unit, ast.copy_location(ast.Name(count, ast.Store()), unit)], ast.Store())
            return [ast.withitem(scale, ast.copy_location(both, unit)), *_with_scales_unpacked(rest)]
    return [items[0], *_with_scales_unpacked(items[1:])] if items else []


class Rewriter(ast.NodeTransformer):
    def __init__(self, definition: ast.FunctionDef, variables: Iterable[str]) -> None:
        self._definition = definition
        self._variables = sorted({name for name in variables if name.isidentifier() and name != "__class__"})
        self._parameters = [parameter.arg for parameter in parameters_of(definition.args)]
        self._temporaries = 0
        self._shadowed: set[str] = set()  # By the lambdas and comprehensions around the current expression.
        self.assigned: set[str] = set()
        """The names that a statement of the body binds."""
        self.declared: list[str] = []
        """The parameters that a statement such as `x: T.Tensor[...]` makes run-time arguments."""
        self.typed: list[str] = []
        """Those of them whose `dtype` is read before that statement takes effect."""
        self._dtype_reads = [
            (part.value.id, part.lineno)
            for part in ast.walk(definition)
            if isinstance(part, ast.Attribute) and part.attr == "dtype" and isinstance(part.value, ast.Name)
        ]
        self.annotation_names: set[str] = set()

    def body(self) -> list[ast.stmt]:
        # The closure of this lambda lets the frame read and set the function's variables.
        variables = _deferred(ast.Tuple([_load(name) for name in self._variables], ast.Load()))
        entry = [_assign(name, _call("parameter", name, _load(name))) for name in self._parameters]
        return [ast.Expr(_call("enter", variables)), *entry, *self._block(self._definition.body)]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for statement in statements:
            notices = [ast.Expr(_call("unbind", name)) for name in _names_replaced_by(statement)]
            rewritten = statement if isinstance(statement, _OWN_NAMESPACES) else self.visit(statement)
            for part in [
                ast.Expr(_call("at", statement.lineno)),
                *notices,
                *(rewritten if isinstance(rewritten, list) else [rewritten]),
            ]:
                block.append(ast.copy_location(part, statement))
        return block

    def _temporary(self) -> str:
        self._temporaries += 1
        return f"{FRAME}{self._temporaries}"

    def _unpack(self, target: ast.expr, value: ast.expr, leaves: list[tuple[ast.expr, str]]) -> list[ast.stmt]:
        """Splits `value` into temporaries, one for each of the target's `leaves`."""
        if not isinstance(target, ast.Tuple | ast.List):
            leaves.append((target, self._temporary()))
            return [_assign(leaves[-1][1], value)]
        names = [self._temporary() for _ in target.elts]
        slots: list[ast.expr] = [ast.Name(name, ast.Store()) for name in names]
        parts = list(target.elts)
        for i, part in enumerate(parts):
            if isinstance(part, ast.Starred):
                slots[i], parts[i] = ast.Starred(slots[i], ast.Store()), part.value
        if parts == target.elts:
            value = _call("unpack", value, len(parts))
        statements: list[ast.stmt] = [ast.Assign([ast.Tuple(slots, ast.Store())], value)]
        for part, name in zip(parts, names, strict=True):
            statements += self._unpack(part, _load(name), leaves)
        return statements

    def _store(self, target: ast.expr, value: ast.expr, binder: str) -> ast.stmt:
        if isinstance(target, ast.Name):
            self.assigned.add(target.id)
            return _assign(target.id, _call(binder, target.id, value))
        return ast.Assign([self.visit(target)], value)

    def _assignment(self, targets: list[ast.expr], value: ast.expr, binder: str = "bind") -> list[ast.stmt]:
        if len(targets) == 1 and not isinstance(targets[0], ast.Tuple | ast.List):
            return [self._store(targets[0], value, binder)]
        whole = self._temporary()
        leaves: list[tuple[ast.expr, str]] = []
        statements: list[ast.stmt] = [_assign(whole, value)]
        for target in targets:
            statements += self._unpack(target, _load(whole), leaves)
        statements += [_assign(name, _call("sample", _load(name))) for _, name in leaves]
        return statements + [self._store(target, _load(name), binder) for target, name in leaves]

    def visit_Assign(self, statement: ast.Assign) -> list[ast.stmt]:
        return self._assignment(statement.targets, self.visit(statement.value))

    def visit_AugAssign(self, statement: ast.AugAssign) -> Any:
        if not isinstance(statement.target, ast.Name):
            return self.generic_visit(statement)
        current = self._temporary()
        return [
            _assign(current, self.visit(ast.copy_location(_load(statement.target.id), statement))),
            ast.AugAssign(ast.Name(current, ast.Store()), statement.op, self.visit(statement.value)),
            *self._assignment([statement.target], _load(current)),
        ]

    def visit_AnnAssign(self, statement: ast.AnnAssign) -> list[ast.stmt]:
        target, annotation = statement.target, statement.annotation
        if statement.value is not None:
            return self._assignment([target], self.visit(statement.value))
        is_python_type = isinstance(annotation, ast.Name) and annotation.id in _COMPILE_TIME_TYPES
        is_compile_time = is_python_type or last_name(annotation) in ("dtype", "DataType")
        if not isinstance(target, ast.Name) or target.id not in self._parameters or is_compile_time:
            return []
        self.declared.append(target.id)
        if any(name == target.id and line <= (statement.end_lineno or line) for name, line in self._dtype_reads):
            self.typed.append(target.id)
        self.annotation_names |= {part.id for part in ast.walk(annotation) if isinstance(part, ast.Name)}
        return [_assign(target.id, _call("declare", target.id, _load(target.id), self.visit(annotation)))]

    def visit_If(self, statement: ast.If) -> list[ast.stmt]:
        # Not a `with` block: Python allows only twenty of those to nest, and a chain of `elif`s nests.
        branch = self._temporary()
        result: list[ast.stmt] = [_assign(branch, _call("branch", self._test(statement.test)))]
        result.append(ast.If(_method(branch, "then"), self._block(statement.body), []))
        if statement.orelse:
            result.append(ast.If(_method(branch, "otherwise"), self._block(statement.orelse), []))
        return [*result, ast.Expr(_method(branch, "end"))]

    def visit_For(self, statement: ast.For) -> ast.stmt:
        item = self._temporary()
        source = self.visit(statement.iter)
        if isinstance(source, ast.Call):  # It may be `range`, under any name.
            source.func = _call("builtin", source.func)
        iterable = _call("loop", source, bool(statement.orelse))
        body = self._assignment([statement.target], _load(item), "rebind") + self._block(statement.body)
        return ast.For(ast.Name(item, ast.Store()), iterable, body, self._block(statement.orelse))

    def visit_While(self, statement: ast.While) -> ast.stmt:
        if _binds_inline(statement.test):
            return ast.Expr(_call("refuse", "the condition of a `while` loop in a kernel cannot use `:=`"))
        is_literal = isinstance(statement.test, ast.Constant)
        iterable = _call("repeat", _deferred(self._test(statement.test)), is_literal, bool(statement.orelse))
        item = ast.Name(self._temporary(), ast.Store())
        return ast.For(item, iterable, self._block(statement.body), self._block(statement.orelse))

    def visit_Break(self, statement: ast.Break) -> ast.stmt:
        return ast.If(_call("leave", True), [statement], [])

    def visit_Continue(self, statement: ast.Continue) -> ast.stmt:
        return ast.If(_call("leave", False), [statement], [])

    def visit_Return(self, statement: ast.Return) -> ast.stmt:
        return ast.Return(_call("finish", self.visit(statement.value or ast.Constant(None))))

    def visit_Assert(self, statement: ast.Assert) -> ast.stmt:
        return ast.Expr(_call("check", self._test(statement.test), _deferred(statement.msg or ast.Constant(""))))

    def visit_With(self, statement: ast.With) -> ast.stmt:
        match statement.items:
            case [ast.withitem(ast.Call(ast.Attribute(attr="While"), [condition], []), None)]:
                # `with T.While(c):` is a loop, whose condition is evaluated anew for each iteration.
                return self.visit_While(ast.While(condition, statement.body, []))
        body = self._block(statement.body)
        for item in reversed(_with_scales_unpacked(statement.items)):
            entered = self._temporary()
            if item.optional_vars is not None:
                body = self._assignment([item.optional_vars], _load(entered), "rebind") + body
            manager = _call("context", self.visit(item.context_expr))
            body = [ast.With([ast.withitem(manager, ast.Name(entered, ast.Store()))], body)]
        return body[0]

    def visit_Try(self, statement: ast.Try) -> list[ast.stmt]:
        entry = self._temporary()
        for handler in statement.handlers:
            handler.body = [ast.Expr(_call("catch", _load(entry))), *self._block(handler.body)]
        statement.body, statement.orelse, statement.finalbody = map(
            self._block, (statement.body, statement.orelse, statement.finalbody)
        )
        if statement.finalbody:
            statement.finalbody.insert(0, ast.Expr(_call("clean_up", _load(entry))))
        return [_assign(entry, _call("begin_try")), statement]

    def visit_Match(self, statement: ast.Match) -> ast.stmt:
        statement.subject = _call("static", self.visit(statement.subject))
        for case in statement.cases:
            case.guard = case.guard and _call("static", self._test(case.guard))
            case.body = self._block(case.body)
        return statement

    def _is_visible(self, name: str) -> bool:
        return name not in self._shadowed and not name.startswith(FRAME)

    def visit_Name(self, name: ast.Name) -> ast.expr:
        if not self._is_visible(name.id) or not isinstance(name.ctx, ast.Load) or name.id in ("super", "__class__"):
            return name
        return ast.copy_location(_call("read", name.id, name), name)

    def _owner(self, method: str, owner: ast.expr) -> ast.expr:
        """What has an item or attribute. If it is a name, only that part of its value is used."""
        if isinstance(owner, ast.Name) and self._is_visible(owner.id):
            return ast.copy_location(_call(method, owner, owner.id), owner)
        return ast.copy_location(_call(method, self.visit(owner)), owner)

    def visit_Subscript(self, item: ast.Subscript) -> ast.expr:
        item.value, item.slice = self._owner("items", item.value), self.visit(item.slice)
        return item

    def visit_Attribute(self, attribute: ast.Attribute) -> ast.expr:
        is_own = isinstance(attribute.value, ast.Name) and attribute.value.id == FRAME
        attribute.value = attribute.value if is_own else self._owner("attributes", attribute.value)
        return attribute

    def visit_NamedExpr(self, expression: ast.NamedExpr) -> ast.expr:
        self.assigned.add(expression.target.id)
        expression.value = _call("bind", expression.target.id, self.visit(expression.value))
        return expression

    @contextlib.contextmanager
    def _shadowing(self, names: set[str]) -> Iterator[None]:
        outer, self._shadowed = self._shadowed, self._shadowed | names
        yield
        self._shadowed = outer

    def visit_Lambda(self, function: ast.Lambda) -> ast.AST:
        self.generic_visit(function.args)
        with self._shadowing({part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)}):
            function.body = self.visit(function.body)
        return function

    def visit_ListComp(self, expression: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> ast.AST:
        for clause in expression.generators:
            clause.ifs = [_call("static", test) for test in clause.ifs]
        # The first iterable belongs to the scope outside.
        first = expression.generators[0]
        iterable, first.iter = self.visit(first.iter), ast.Constant(None)
        with self._shadowing(_stored_names(clause.target for clause in expression.generators)):
            self.generic_visit(expression)
        first.iter = iterable
        return expression

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp  # type: ignore[assignment]

    def _test(self, expression: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(expression, ast.BoolOp):
            return self._connect(expression, self._test, True)
        rewritten: ast.expr = self.visit(expression)
        return rewritten

    def _connect(self, expression: ast.BoolOp, visit: Callable[[ast.expr], ast.expr], is_test: bool) -> ast.expr:
        if _binds_inline(expression):
            *tested, last = map(visit, expression.values)
            expression.values = [*(_call("static", value) for value in tested), last]
            return expression
        operator = "both" if isinstance(expression.op, ast.And) else "either"
        result = visit(expression.values[0])
        for value in expression.values[1:]:
            result = _call(operator, result, _deferred(visit(value)), is_test)
        return ast.copy_location(result, expression)

    def visit_BoolOp(self, expression: ast.BoolOp) -> ast.AST:
        return self._connect(expression, self.visit, False)

    def visit_UnaryOp(self, expression: ast.UnaryOp) -> ast.AST:
        if not isinstance(expression.op, ast.Not):
            return self.generic_visit(expression)
        return ast.copy_location(_call("negate", self._test(expression.operand)), expression)

    def visit_Compare(self, expression: ast.Compare) -> Any:
        if len(expression.ops) > 1 and _binds_inline(expression):
            return self.generic_visit(expression)
        if len(expression.ops) > 1:
            # `a < b < c` is `(lambda x, y: x < y and y < c)(a, b)`, so that an effect of `b` happens once.
            x, y = self._temporary(), self._temporary()
            first = ast.Compare(_load(x), expression.ops[:1], [_load(y)])
            rest = ast.Compare(_load(y), expression.ops[1:], expression.comparators[1:])
            test = _deferred(ast.copy_location(ast.BoolOp(ast.And(), [first, rest]), expression), x, y)
            call = ast.Call(test, [expression.left, expression.comparators[0]], [])
            return self.visit(ast.copy_location(call, expression))
        operator, right = expression.ops[0], expression.comparators[0]
        if isinstance(operator, ast.Is | ast.IsNot) and isinstance(getattr(right, "value", None), bool):
            same = _call("is_boolean", self.visit(expression.left), right)
            return ast.copy_location(same if isinstance(operator, ast.Is) else _call("negate", same), expression)
        if not isinstance(operator, ast.In | ast.NotIn | ast.Eq | ast.NotEq):
            return self.generic_visit(expression)
        if isinstance(operator, ast.Eq | ast.NotEq):
            call = _call("compare", self.visit(expression.left), self.visit(right), isinstance(operator, ast.Eq))
            return ast.copy_location(call, expression)
        if isinstance(right, ast.Set):  # Run-time values have no hash.
            right = ast.Tuple(right.elts, ast.Load())
        found = _call("contains", self.visit(expression.left), self.visit(right))
        return ast.copy_location(found if isinstance(operator, ast.In) else _call("negate", found), expression)

    def visit_IfExp(self, expression: ast.IfExp) -> ast.AST:
        if _binds_inline(expression):
            expression.test = _call("static", expression.test)
            return self.generic_visit(expression)
        arms = [_deferred(self.visit(arm)) for arm in (expression.body, expression.orelse)]
        return ast.copy_location(_call("choose", self._test(expression.test), *arms), expression)

    def visit_Call(self, call: ast.Call) -> ast.AST:
        is_builtin = isinstance(call.func, ast.Name) and call.func.id in _STAGED_BUILTINS
        is_plain = len(call.args) == 3 and not any(isinstance(arg, ast.Starred) for arg in call.args)
        if last_name(call.func) == "if_then_else" and is_plain and not _binds_inline(call):
            callee, condition, *arms = map(self.visit, [call.func, *call.args])
            lazy = _call("call_if_then_else", callee, condition, *map(_deferred, arms))
            lazy.keywords = [self.visit(keyword) for keyword in call.keywords]
            return ast.copy_location(lazy, call)
        self.generic_visit(call)
        if is_builtin:
            call.func = _call("builtin", call.func)
        return call
