"""Rewrites a function so that the syntax Python does not let objects overload goes through a `Frame`.

    if c:                          _tw_.at(1)
        x = a and b                _tw_1 = _tw_.branch(c)
                                   if _tw_1.then():
                                       _tw_.at(2)
                                       x = _tw_.bind("x", _tw_.both(a, lambda: b))
                                   _tw_1.end()

Operators, calls and subscripts, stores included, are left to the values themselves.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable
from typing import Any

FRAME = "_tw_"

_COMPILE_TIME_TYPES = frozenset({"int", "float", "bool", "str", "tuple", "list", "dict", "dtype", "DataType"})
_OWN_NAMESPACES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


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


def _binds_inline(expression: ast.expr) -> bool:
    """A `:=` would bind in the lambda that defers it, so such an expression stays plain Python."""
    return any(isinstance(part, ast.NamedExpr) for part in ast.walk(expression))


class Rewriter(ast.NodeTransformer):
    def __init__(self, definition: ast.FunctionDef) -> None:
        self._definition = definition
        self._parameters = [parameter.arg for parameter in parameters_of(definition.args)]
        self._temporaries = 0
        compound = (ast.If, ast.For, ast.While, ast.With, ast.Try, ast.Match)
        # Only these names can outlive the scope that bound them.
        self._scoped = _stored_names(statement for statement in definition.body if isinstance(statement, compound))
        self.declared: list[str] = []
        """The parameters that a statement such as `x: T.Tensor[...]` makes run-time arguments."""
        self.annotation_names: set[str] = set()

    def body(self) -> list[ast.stmt]:
        entry = [_assign(name, _call("parameter", name, _load(name))) for name in self._parameters]
        return [*entry, *self._block(self._definition.body)]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for statement in statements:
            rewritten = statement if isinstance(statement, _OWN_NAMESPACES) else self.visit(statement)
            for part in [
                ast.Expr(_call("at", statement.lineno)),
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
            return _assign(target.id, _call(binder, target.id, value))
        target = self.visit(target)
        if isinstance(target, ast.Attribute):
            value = _call("bind_attribute", _deferred(ast.Attribute(target.value, target.attr, ast.Load())), value)
        return ast.Assign([target], value)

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
        if not isinstance(statement.target, ast.Name | ast.Attribute):
            return self.generic_visit(statement)
        current = copy.deepcopy(statement.target)
        current.ctx = ast.Load()
        return self._assignment([statement.target], self.visit(ast.BinOp(current, statement.op, statement.value)))

    def visit_AnnAssign(self, statement: ast.AnnAssign) -> list[ast.stmt]:
        target, annotation = statement.target, statement.annotation
        if statement.value is not None:
            return self._assignment([target], self.visit(statement.value))
        is_python_type = isinstance(annotation, ast.Name) and annotation.id in _COMPILE_TIME_TYPES
        is_compile_time = is_python_type or last_name(annotation) in ("dtype", "DataType")
        if not isinstance(target, ast.Name) or target.id not in self._parameters or is_compile_time:
            return []
        self.declared.append(target.id)
        self.annotation_names |= {part.id for part in ast.walk(annotation) if isinstance(part, ast.Name)}
        return [_assign(target.id, _call("declare", target.id, _load(target.id), self.visit(annotation)))]

    def visit_If(self, statement: ast.If) -> list[ast.stmt]:
        # Not a `with` block: Python allows only twenty of those to nest, and a chain of `elif`s nests.
        branch = self._temporary()
        result: list[ast.stmt] = [_assign(branch, _call("branch", self.visit(statement.test)))]
        result.append(ast.If(_method(branch, "then"), self._block(statement.body), []))
        if statement.orelse:
            result.append(ast.If(_method(branch, "otherwise"), self._block(statement.orelse), []))
        return [*result, ast.Expr(_method(branch, "end"))]

    def visit_For(self, statement: ast.For) -> ast.stmt:
        item = self._temporary()
        trips = _call("loop", self.visit(statement.iter), bool(statement.orelse))
        body = self._assignment([statement.target], _load(item), "rebind") + self._block(statement.body)
        return ast.For(ast.Name(item, ast.Store()), trips, body, self._block(statement.orelse))

    def visit_While(self, statement: ast.While) -> ast.stmt:
        if _binds_inline(statement.test):
            return ast.Expr(_call("refuse", "the condition of a `while` loop in a kernel cannot use `:=`"))
        is_literal = isinstance(statement.test, ast.Constant)
        trips = _call("repeat", _deferred(self.visit(statement.test)), is_literal, bool(statement.orelse))
        item = ast.Name(self._temporary(), ast.Store())
        return ast.For(item, trips, self._block(statement.body), self._block(statement.orelse))

    def visit_Break(self, statement: ast.Break) -> ast.stmt:
        return ast.If(_call("leave", True), [statement], [])

    def visit_Continue(self, statement: ast.Continue) -> ast.stmt:
        return ast.If(_call("leave", False), [statement], [])

    def visit_Return(self, statement: ast.Return) -> ast.stmt:
        return ast.Return(_call("finish", self.visit(statement.value or ast.Constant(None))))

    def visit_Assert(self, statement: ast.Assert) -> ast.stmt:
        return ast.Expr(_call("check", self.visit(statement.test), _deferred(statement.msg or ast.Constant(""))))

    def visit_With(self, statement: ast.With) -> ast.stmt:
        match statement.items:
            case [ast.withitem(ast.Call(ast.Attribute(attr="While"), [condition], []), None)]:
                # `with T.While(c):` is a loop, whose condition is evaluated anew for each trip.
                return self.visit_While(ast.While(condition, statement.body, []))
        body = self._block(statement.body)
        for item in reversed(statement.items):
            entered = self._temporary()
            if item.optional_vars is not None:
                body = self._assignment([item.optional_vars], _load(entered), "rebind") + body
            body = [ast.With([ast.withitem(self.visit(item.context_expr), ast.Name(entered, ast.Store()))], body)]
        return body[0]

    def visit_Try(self, statement: ast.Try) -> list[ast.stmt]:
        entry = self._temporary()
        for handler in statement.handlers:
            handler.body = [ast.Expr(_call("catch", ast.Starred(_load(entry), ast.Load()))), *self._block(handler.body)]
        statement.body, statement.orelse, statement.finalbody = map(
            self._block, (statement.body, statement.orelse, statement.finalbody)
        )
        return [_assign(entry, _call("begin_try")), statement]

    def visit_Match(self, statement: ast.Match) -> ast.stmt:
        statement.subject = _call("static", self.visit(statement.subject))
        for case in statement.cases:
            case.body = self._block(case.body)
        return statement

    def visit_Name(self, name: ast.Name) -> ast.expr:
        if name.id not in self._scoped or not isinstance(name.ctx, ast.Load):
            return name
        return ast.copy_location(_call("read", name.id, name), name)

    def visit_NamedExpr(self, expression: ast.NamedExpr) -> ast.expr:
        expression.value = _call("bind", expression.target.id, self.visit(expression.value))
        return expression

    def _visit_shadowing(self, expression: ast.expr, names: set[str]) -> ast.AST:
        scoped, self._scoped = self._scoped, self._scoped - names
        result = self.generic_visit(expression)
        self._scoped = scoped
        return result

    def visit_Lambda(self, function: ast.Lambda) -> ast.AST:
        return self._visit_shadowing(function, {parameter.arg for parameter in parameters_of(function.args)})

    def visit_ListComp(self, expression: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> ast.AST:
        for clause in expression.generators:
            clause.ifs = [_call("static", test) for test in clause.ifs]
        return self._visit_shadowing(expression, _stored_names(clause.target for clause in expression.generators))

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp  # type: ignore[assignment]

    def visit_BoolOp(self, expression: ast.BoolOp) -> ast.AST:
        if _binds_inline(expression):
            expression.values[:-1] = [_call("static", value) for value in expression.values[:-1]]
            return self.generic_visit(expression)
        operator = "both" if isinstance(expression.op, ast.And) else "either"
        result: ast.expr = self.visit(expression.values[0])
        for value in expression.values[1:]:
            result = _call(operator, result, _deferred(self.visit(value)))
        return ast.copy_location(result, expression)

    def visit_UnaryOp(self, expression: ast.UnaryOp) -> ast.AST:
        if not isinstance(expression.op, ast.Not):
            return self.generic_visit(expression)
        return ast.copy_location(_call("negate", self.visit(expression.operand)), expression)

    def visit_Compare(self, expression: ast.Compare) -> Any:
        if len(expression.ops) > 1 and not _binds_inline(expression):
            # `a < b < c` is `(lambda x, y: x < y and y < c)(a, b)`, so that an effect of `b` happens once.
            x, y = self._temporary(), self._temporary()
            first = ast.Compare(_load(x), expression.ops[:1], [_load(y)])
            rest = ast.Compare(_load(y), expression.ops[1:], expression.comparators[1:])
            test = _deferred(ast.copy_location(ast.BoolOp(ast.And(), [first, rest]), expression), x, y)
            call = ast.Call(test, [expression.left, expression.comparators[0]], [])
            return self.visit(ast.copy_location(call, expression))
        if isinstance(expression.ops[0], ast.In | ast.NotIn) and len(expression.ops) == 1:
            found = _call("contains", self.visit(expression.left), self.visit(expression.comparators[0]))
            return found if isinstance(expression.ops[0], ast.In) else _call("negate", found)
        return self.generic_visit(expression)

    def visit_IfExp(self, expression: ast.IfExp) -> ast.AST:
        if _binds_inline(expression):
            expression.test = _call("static", expression.test)
            return self.generic_visit(expression)
        arms = [_deferred(self.visit(arm)) for arm in (expression.body, expression.orelse)]
        return ast.copy_location(_call("choose", self.visit(expression.test), *arms), expression)

    def visit_Call(self, call: ast.Call) -> ast.AST:
        is_range = isinstance(call.func, ast.Name) and call.func.id == "range"
        is_plain = len(call.args) == 3 and not any(isinstance(arg, ast.Starred) for arg in call.args)
        is_lazy = last_name(call.func) == "if_then_else" and is_plain and not _binds_inline(call)
        self.generic_visit(call)
        if is_lazy:
            call.args[1:] = map(_deferred, call.args[1:])
        if is_range or is_lazy:
            call.args.insert(0, call.func)
            call.func = ast.Attribute(_load(FRAME), "call_range" if is_range else "call_if_then_else", ast.Load())
        return call
