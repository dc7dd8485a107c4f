"""Statements that compute on tiles."""

import dataclasses
import math

from generated.moves import any_dtype, any_scope, parallel, writable
from generated.program import EXACT, bound_after_cast


def _index(p, extent, loop, is_shared):
    """An index below `extent` from the variables of `loop`, which maps each to its extent; None if none is natural."""
    same = [name for name, size in loop.items() if size == extent]
    groups = [f"{name} // {size // extent}" for name, size in loop.items() if size > extent and size % extent == 0]
    if same and extent & (extent - 1) == 0 and p.chance(0.1):
        return f"{same[0]} ^ {p.random.randrange(extent)}"
    if same and p.chance(0.9):
        return same[0] if p.chance(0.8) else p.pick(same)
    if groups and p.chance(0.7):
        return p.pick(groups)
    if not loop or not p.chance(0.7 if is_shared else 0.15):
        return None
    name = p.pick(loop)
    return p.pick([f"{name} % {extent}", f"({name} + 1) % {extent}", f"{extent - 1} - {name} % {extent}"])


def _element(p, tile, loop):
    unused, indices = dict(loop), []
    for extent in tile.shape:
        index = _index(p, extent, unused, tile.scope == "shared")
        if index is None:
            return None
        unused = {name: size for name, size in unused.items() if name not in index}
        indices.append(index)
    return f"{tile.name}[{', '.join(indices)}]"


def _operands(p, loop, target):
    """Elements that a loop which writes `target` may read, with their bounds."""
    found = [(_element(p, tile, loop), tile.magnitude) for tile in p.tiles if tile is not target]
    found = [(text, bound) for text, bound in found if text] * 3
    counter = p.pick(p.blocks + p.loops)
    return [*found, (f"({p.pick(loop)} + {counter.name}) % 5", 4), (str(p.pick([1, 2, -3])), 3)]


def reduced_to(text, bound):
    """Unlike clamping, a remainder still shows nearly every error in its operand."""
    return f"T.cast({text}, 'int32') % {min(bound, 6) + 1}"


def _expression(p, operands, loop, dtype, depth):
    if depth == 0:
        text, bound = p.pick(operands)
        return (
            (f"T.cast({text}, '{dtype}')", bound)
            if bound <= 2**15
            else (f"T.cast({reduced_to(text, 6)}, '{dtype}')", 6)
        )
    (a, x), (b, y) = (_expression(p, operands, loop, dtype, p.random.randrange(depth)) for _ in range(2))
    mask = f"{p.pick(loop)} + {p.pick(p.blocks + p.loops).name} * 8 {p.pick(['<', '>='])} {p.pick([*loop, '13'])}"
    choices = [
        (f"({a} + {b})", x + y),
        (f"({a} - {b})", x + y),
        (f"({a} * {b})", x * y),
        (f"T.max({a}, {b})", max(x, y)),
    ]
    choices += [(f"T.if_then_else({p.pick([mask, f'{a} < {b}'])}, {a}, -{b})", max(x, y))]
    return p.pick(choice for choice in choices if choice[1] <= 2**18)


def any_value(p, loop, target, extra=()):
    operands = _operands(p, loop, target) + list(extra)
    return _expression(p, operands, loop, p.pick(["float32", "float32", "int32"]), p.pick([1, 1, 2]))


def compute(p):
    like = p.pick(p.tiles)
    scope, shape, dtype = any_scope(p), like.shape if p.chance(0.85) else like.shape[::-1], any_dtype(p)
    if not p.has_room(scope, shape, dtype):
        return
    header, names = parallel(shape)
    value, bound = any_value(p, dict(zip(names, shape, strict=True)), None)
    if bound > EXACT[dtype]:
        value, bound = reduced_to(value, 6), 6
    tile = p.allocate(scope, shape, dtype, bound)
    with p.scope(header):
        p.emit(f"{tile.name}[{', '.join(names)}] = {value}")
    p.tiles.append(tile)


def update(p):
    tile = p.pick(writable(p))
    if not tile:
        return
    header, names = parallel(tile.shape)
    element = f"{tile.name}[{', '.join(names)}]"
    value, bound = any_value(p, dict(zip(names, tile.shape, strict=True)), tile, [(element, tile.magnitude)] * 4)
    with p.scope(header):
        if p.try_to_accumulate(tile, bound):
            p.emit(f"{element} += {value}")
        elif p.chance(0.3):
            with p.scope(f"if {p.pick(names)} {p.pick(['< 5', '% 3 == 1', '>= 16'])}:"):
                p.emit(f"{element} = {reduced_to(value, tile.bound)}")
        else:
            p.emit(f"{element} = {reduced_to(value, tile.bound)}")


def accumulator(p, shape, dtype, scope="fragment", headroom=2**14):
    tile = p.allocate(scope, shape, dtype, 1, min(headroom, EXACT[dtype] - 1))
    p.emit(f"T.clear({tile.name})" if p.chance(0.8) else f"T.fill({tile.name}, 1)")
    p.tiles.append(tile)
    return tile


def _reshaped(p, tile):
    group = p.pick(g for g in (2, 3, 4, 8, 16, 32) if tile.shape[-1] % g == 0 and tile.shape[-1] > g)
    if not group or len(tile.shape) > 2:
        return tile
    view = dataclasses.replace(tile, name=p.name("v"), shape=(*tile.shape[:-1], tile.shape[-1] // group, group))
    p.emit(f"{view.name} = T.reshape({tile.name}, {view.shape})")
    return view


def reduce(p, origin=None):
    origin = origin or p.pick(p.tiles)
    source = _reshaped(p, origin) if p.chance(0.2) else origin
    dim = len(source.shape) - 1 if p.chance(0.6) else p.random.randrange(len(source.shape))
    shape = source.shape[:dim] + source.shape[dim + 1 :] or (1,)
    kind = p.pick(["sum", "sum", "max", "min", "absmax", "abssum"])
    bound = source.magnitude * (source.shape[dim] if "sum" in kind else 1)
    old = p.pick(t for t in writable(p) if t.shape == shape and t is not origin and t.dtype != "uint8")
    if (
        old
        and kind != "abssum"
        and (p.try_to_accumulate(old, bound) if kind == "sum" else bound <= min(old.bound, EXACT[old.dtype]))
    ):
        p.emit(f"T.reduce_{kind}({source.name}, {old.name}, dim={dim}, clear=False)")
    elif dtype := p.pick(t for t in [source.dtype, "float32", "int32"] if bound <= EXACT[t]):
        tile = p.allocate("fragment" if p.chance(0.8) else "shared", shape, dtype, bound)
        p.emit(f"T.reduce_{kind}({source.name}, {tile.name}, dim={dim})")
        p.tiles.append(tile)


def scan(p):
    source = p.pick(t for t in p.tiles if len(t.shape) <= 2 and t.magnitude * max(t.shape) <= EXACT[t.dtype])
    if (
        source
        and p.has_room(source.scope, source.shape, source.dtype)
        and p.has_room("shared", source.shape, source.dtype)
    ):
        dim = p.random.randrange(len(source.shape))
        tile = p.allocate(source.scope, source.shape, source.dtype, source.magnitude * source.shape[dim])
        p.emit(f"T.{p.pick(['cumsum', 'cummax'])}({source.name}, {tile.name}, dim={dim}, reverse={p.chance(0.3)})")
        p.tiles.append(tile)


def order(p):
    """Indices show whether ties were broken in the right order."""
    source = p.pick(t for t in p.tiles if len(t.shape) <= 2 and math.prod(t.shape) <= 2048)
    if not source:
        return
    dim = p.random.randrange(len(source.shape))
    kind = p.pick(["sort", "topk", "argmax", "argmin"])
    length = {"sort": source.shape[dim], "topk": p.random.randint(1, min(source.shape[dim], 9))}.get(kind, 1)
    shape = (*source.shape[:dim], length, *source.shape[dim + 1 :])
    if not p.has_room("shared", shape, "int64") or not p.has_room("fragment", source.shape, "int64"):
        return
    made = [p.allocate(any_scope(p), shape, "int32", source.shape[dim])]
    if kind in ("sort", "topk"):
        made.insert(0, p.allocate(any_scope(p), shape, source.dtype, source.magnitude))
    direction = f", {p.chance(0.5)}" * (len(made) - 1)
    p.emit(f"T.{kind}({source.name}, {', '.join(tile.name for tile in made)}, {dim}{direction})")
    p.tiles += made


def collect_in_reducer(p):
    source = p.pick(t for t in p.tiles if len(t.shape) == 2 and t.magnitude * max(t.shape) <= EXACT["float32"])
    if not source:
        return
    axis, name, summing = p.pick([0, 1]), p.name("r"), p.chance(0.6)
    shape, index = (source.shape[axis],), "ij"[axis]
    element = f"{name}[{p.pick([index, f'{shape[0] - 1} - {index}', f'(i + j) % {shape[0]}'])}]"
    p.emit(f"{name} = T.alloc_reducer({shape}, 'float32', op='{'sum' if summing else 'max'}', replication='all')")
    p.emit(f"T.clear({name})")
    value = f"T.cast({source.name}[i, j], 'float32')"
    with p.scope(parallel(source.shape)[0]):
        p.emit(f"{element} += {value}" if summing else f"{element} = T.max({element}, {value})")
    p.emit(f"T.finalize_reducer({name})")
    tile = p.allocate(any_scope(p), shape, "float32", source.magnitude * max(source.shape))
    p.emit(f"T.copy({name}, {tile.name})")
    p.tiles.append(tile)


def histogram(p):
    source = p.pick(t for t in p.tiles if bound_after_cast(t.magnitude, "int32") == t.magnitude)
    if not source:
        return
    counts = p.allocate("shared", (7,), "int32", math.prod(source.shape))
    p.emit(f"T.clear({counts.name})")
    header, names = parallel(source.shape)
    element = f"{source.name}[{', '.join(names)}]"
    with p.scope(header):
        p.emit(f"T.atomic_add({counts.name}[{reduced_to(element, 6)}], 1)")
    p.tiles.append(counts)


def rescale(p, tile=None):
    """Multiplies by -1, 0 or 1, which keeps any bound."""
    tile = tile or p.pick(t for t in writable(p) if t.dtype in ("float32", "float16", "int32"))
    if tile:
        header, names = parallel(tile.shape)
        factor, _ = p.pick(_operands(p, dict(zip(names, tile.shape, strict=True)), tile))
        with p.scope(header):
            p.emit(f"{tile.name}[{', '.join(names)}] *= {reduced_to(factor, 2)} - 1")
