"""Scalar integer code that is rich in what an assembler fuses: clamps, comparisons, selects, shifts and divisions.

Inputs are small and constants few, so that a value often equals the very bound that it is compared with.
"""

import dataclasses

from generated.moves import own_slot

LARGEST = 2**24  # Only a hash may overflow.
COMPARISONS = ["==", "==", "!=", "<", "<=", ">", ">="]


@dataclasses.dataclass
class Value:
    text: str
    bound: int  # Of its magnitude.
    made_of: tuple["Value", ...] = ()


class Calculation:
    def __init__(self, p, inputs):
        self.p = p
        self.values = list(inputs)
        self.constants = [Value(str(n), abs(n)) for n in (0, 0, 0, 1, -1, p.pick([3, 8, 32]), p.pick([5, 16, -7]))]

    def value(self):
        return self.p.pick(self.values[-3:] if self.p.chance(0.6) else self.values)

    def operand(self):
        return self.p.pick(self.constants) if self.p.chance(0.45) else self.value()

    def condition(self):
        p, left = self.p, self.value()
        right = p.pick(left.made_of) if left.made_of and p.chance(0.7) else self.operand()
        test = f"{left.text} {p.pick(COMPARISONS)} {right.text}"
        return f"({test}) {p.pick(['and', 'or'])} ({self.condition()})" if p.chance(0.15) else test

    def clamp(self):
        x, low, high = self.value(), self.p.pick([self.constants[0]] * 3 + [self.operand()]), self.operand()
        form = self.p.pick(
            [
                "T.max({low}, T.min({high}, {x}))",
                "T.min(T.max({x}, {low}), {high})",
                "T.max(T.max({x}, {high}), {low})",
                "T.min(T.min({x}, {high}), {low})",
                "T.max({x} - {high}, {low})",
                "T.if_then_else({x} < {low}, {low}, T.if_then_else({x} > {high}, {high}, {x}))",
                "T.if_then_else(T.min({x}, {high}) > {low}, T.min({x}, {high}), {low})",
            ]
        )
        return Value(
            form.format(x=x.text, low=low.text, high=high.text), x.bound + max(low.bound, high.bound), (x, low, high)
        )

    def arithmetic(self):
        p, a, b = self.p, self.value(), self.operand()
        most, shift = max(a.bound, b.bound), p.pick([1, 2, 5])
        divisor = p.pick(["2", "3", "8", "7", "-4", f"(T.abs({self.value().text}) + 1)"])
        text, bound = p.pick(
            [
                (f"{a.text} {p.pick('+-')} {b.text}", a.bound + b.bound),
                (f"{a.text} * {b.text}", a.bound * b.bound),
                (f"{a.text} {p.pick('&|^')} {b.text}", 2 * most + 1),
                (f"T.{p.pick(['min', 'max'])}({a.text}, {b.text})", most),
                (f"{a.text} << {shift}", a.bound << shift),
                (f"{a.text} >> {p.pick([shift, 31, f'({b.text} & 7)'])}", a.bound),
                (f"{a.text} // {divisor}", a.bound),
                (f"T.{p.pick(['truncdiv', 'truncmod', 'ceildiv'])}({a.text}, {divisor})", a.bound),
                (f"{a.text} % {p.pick([2, 3, 8, 10, -3])}", 10),
                (f"{p.pick(['T.abs', '-', '~'])}({a.text})", a.bound + 1),
                (f"T.int32(T.max(T.{p.pick(['int8', 'int16', 'uint8', 'int64'])}({a.text}), 0))", max(a.bound, 255)),
                (f"T.int32(T.min(T.uint32({a.text}), T.uint32(40)))", 40),
            ]
        )
        return Value(text, bound, (a, b))

    def hash(self):
        a, b = self.value(), self.operand()
        mixed = f"({a.text} * {self.p.pick([1103515245, -1640531535, 65599 * 8191])} + {b.text})"
        return Value(f"{mixed} {self.p.pick(['% 7', '% 1000', '>> 20', '// 1048576', '// 3 % 11'])}", 2048)

    def choice(self):
        a, b = self.value(), self.operand()
        if self.p.chance(0.3):
            return Value(f"T.int32({self.condition()})", 1)
        return Value(f"T.if_then_else({self.condition()}, {a.text}, {b.text})", max(a.bound, b.bound), (a, b))

    def step(self):
        value = self.p.pick([self.clamp, self.clamp, self.arithmetic, self.arithmetic, self.choice, self.hash])()
        if value.bound <= LARGEST:
            name = self.p.name("v")
            self.p.emit(f"{name} = {value.text}")
            self.values.append(dataclasses.replace(value, text=name))


def calculate(p):
    """Each thread works on values of its own, or all on the same ones, which the GPU keeps in other registers."""
    count, own = len(p.threads), f"tx - {p.threads.start}"
    slot, slots = own_slot(p, p.blocks + p.loops)
    largest, inputs = p.pick([4, 9, 40]), []
    for _ in range(p.pick([1, 2, 3])):
        source = p.tensor("n", "int32", [slots, count], low=-largest, high=largest)
        inputs.append(Value(p.name("v"), largest))
        p.emit(f"{inputs[-1].text} = {source.name}[{slot}, {own if p.chance(0.7) else 0}]")
    calculation, results = Calculation(p, inputs), p.pick([2, 4, 8])
    target = p.tensor("y", "int32", [slots, results, count])
    for result in range(results):
        for _ in range(p.pick([1, 1, 2, 4])):
            calculation.step()
        place, value = f"{target.name}[{slot}, {result}, {own}]", calculation.values[-1].text
        if p.chance(0.4):
            p.emit(f"{place} = {value}")
            continue
        with p.scope(f"if {calculation.condition()}:"):
            p.emit(f"{place} = {p.pick([1000, calculation.value().text])}")
        with p.scope(p.pick(["else:", f"elif {calculation.condition()}:", f"elif tx % 8 < {value}:"])):
            p.emit(f"{place} = {value}")
