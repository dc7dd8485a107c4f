"""Random programs that mean the same as a kernel's body and as plain Python.

They keep small integers in names, containers, attributes and memory, and change them under run-time control flow.
"""

import contextlib
import linecache
import random
import types

import tileweave.language as T

CELLS = 8
NAMES = ["a", "b", "c"]
NESTED = "d['q']"
PLACES = [*NAMES, "xs[0]", "xs[1]", "xs[-1]", "d['p']", f"{NESTED}[0]", "state.n", "tally.n", "v", "shared"]

HEAD = """
def make(macro, loop, variable):
    shared = 2

    def bump(by):
        nonlocal shared
        shared = (shared + by) % 11
        return shared

    def rotate(values):
        values[0], values[1], values[2] = values[1], values[2], values[0]

    def swap(m, i, j):
        old = m[i]
        m[i] = m[j]
        m[j] = old

    def exchange(m, i, old):
        m[i] = 3
        return old

    class Tally:
        def __init__(self):
            self.n = 1

        def add(self, x):
            old, self.n = self.n, (self.n + x) % 7
            return old

    @macro
    def halve(box, x):
        while x > 3:
            x //= 2
            box.n = (box.n + 1) % 13
        return x

    def main(m: T.Tensor((CELLS,), "int32"), out: T.Tensor((OUTPUTS,), "int64")):
        nonlocal shared
        with kernel():
            a, b, c = 1, m[0], 0
            xs, d, pair = [0, m[1], 5], {"p": 3, "q": [m[2]]}, (4, m[3])
            state, tally = types.SimpleNamespace(n=0), Tally()
            v = variable(6)
"""
RESULTS = [*PLACES, "pair[0]", "pair[1]"]


class _Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._loops = 0

    def _pick(self, *options):
        return self._random.choice(options)()

    def _cell(self):
        return self._random.randrange(CELLS)

    def value(self, names, depth=2):
        if depth == 0:
            return self._pick(
                lambda: str(self._random.randrange(5)),
                lambda: f"m[{self._cell()}]",
                *[lambda: self._random.choice([*RESULTS, *names, *NAMES])] * 3,
            )

        def x():
            return self.value(names, self._random.randrange(depth))

        return self._pick(
            x,
            lambda: f"({x()} {self._random.choice('+-*^')} {x()}) % 13",
            lambda: f"({x()} {self._random.choice(['and', 'or'])} {x()})",
            lambda: f"({x()} if {self.test(names, 0)} else {x()})",
            lambda: f"{self._random.choice(['min', 'max'])}({x()}, {x()})",
            lambda: f"(({x()}) % 3) ** (({x()}) % 4)",
            lambda: f"{{0: 7, 2: {x()}}}.get({x()}, 1)",
            lambda: f"xs[({x()}) % 5 - 3]",
            lambda: f"m[({x()}) % {CELLS}]",
            lambda: f"[{x()}, 2, {x()}].count({x()})",
            lambda: f"sum(divmod({x()}, 3))",
        )

    def test(self, names, depth=1):
        def x():
            return self.value(names, depth)

        return self._pick(
            x,
            lambda: f"{x()} {self._random.choice(['<', '>=', '==', '!='])} {x()}",
            lambda: f"{x()} in (1, {x()})",
            lambda: f"not {x()} % 2 or {x()} > 6",
            lambda: f"pair == ({x()}, {x()})",
            lambda: f"any(each > {x()} for each in xs)",
        )

    def block(self, names, depth, in_loop):
        count = self._random.randint(1, 4)
        return ["    " + line for _ in range(count) for line in self._statement(names, depth, in_loop)]

    def _statement(self, names, depth, in_loop):
        def place():
            return self._random.choice([*PLACES, *NAMES, f"m[{self._cell()}]"])

        def x():
            return self.value(names)

        simple = [
            *[lambda: [f"{place()} = {x()}"]] * 3,
            lambda: [f"{place()} ^= {x()}"],
            lambda: [f"{place()}, {place()} = {x()}, {x()}"],
            lambda: [f"pair = ({x()}, {x()})"],
            lambda: [f"held = [{x()}, {x()}]", f"{place()} = {x()}", f"{place()} = held[0] ^ held[1]"],
            lambda: [f"{place()} = {x()} ^ bump({x()})"],
            lambda: [f"{place()} = halve(state, {x()})"],
            lambda: [f"{place()} = exchange(m, {self._cell()}, {x()})"],
            lambda: [f"swap(m, {self._cell()}, {self._cell()})"],
            lambda: ["rotate(xs)"],
            lambda: [f"{place()} = tally.add({x()})"],
            lambda: [f"alias = {self._random.choice(['xs', NESTED])}", f"alias[0] = {x()}"],
        ]
        if in_loop:
            simple.append(lambda: [f"if {self.test(names)}:", "    " + self._random.choice(["break", "continue"])])
        compound = [lambda: self._branch(names, depth - 1, in_loop), lambda: self._loop(names, depth - 1)]
        return self._pick(*simple, *compound * (4 * depth))

    def _branch(self, names, depth, in_loop):
        lines = [f"if {self.test(names)}:", *self.block(names, depth, in_loop)]
        return lines + (["else:", *self.block(names, depth, in_loop)] if self._random.random() < 0.5 else [])

    def _loop(self, names, depth):
        self._loops += 1
        i = f"i{self._loops}"
        head = self._pick(
            lambda: [f"for {i} in range({self._random.randrange(4)}):"],
            lambda: [f"for {i} in loop({self.value(names, 1)} % 4):"],
            lambda: [f"for {i} in range(1, {self.value(names, 0)} % 4):"],
            lambda: [f"for {i} in range(m[{self._cell()}] % 5, 0, -1 - m[{self._cell()}] % 2):"],
            lambda: [f"{i} = 0", f"while {i} < {self.value(names, 0)} % 4:", f"    {i} += 1"],
        )
        return head + self.block([*names, i], depth, True)


def source(seed):
    writer = _Writer(seed)
    lines = [line for _ in range(2) for line in writer.block([], 2, False)]
    lines += [f"    out[{slot}] = {result}" for slot, result in enumerate(RESULTS)]
    return HEAD + "".join(f"        {line}\n" for line in lines) + "\n    return main\n"


def _define(text, kernel, *tools):
    name = f"<program {hash(text)}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    names = {"__name__": "program", "T": T, "types": types, "CELLS": CELLS, "OUTPUTS": len(RESULTS), "kernel": kernel}
    exec(compile(text, name, "exec"), names)
    return names["make"](*tools)


def as_kernel(text):
    return T.prim_func(
        _define(text, lambda: T.Kernel(1, threads=1), T.macro, T.serial, lambda x: T.alloc_var("int32", x))
    )


def in_python(text, memory):
    """What the program leaves in its memory and its results."""
    memory, results = list(memory), [0] * len(RESULTS)
    _define(text, contextlib.nullcontext, lambda function: function, range, int)(memory, results)
    return memory, results
