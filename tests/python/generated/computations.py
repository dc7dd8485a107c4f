"""Statements that compute on tiles."""

import dataclasses
import math

from generated.moves import any_dtype, any_scope, converted, loaded, own_slot, parallel, writable
from generated.program import EXACT, INPUT_BOUND, bound_after_cast

GEMM_TYPES = [("float16", "float32")] * 5 + [("bfloat16", "float32")] * 2
GEMM_TYPES += [("float16", "float16"), ("float32", "float32"), ("int8", "int32"), ("float8_e4m3fn", "float32")]
GEMM_TYPES += [("float8_e5m2", "float32"), ("float64", "float64")]


def _index(p, extent, loop, is_shared):
    """An index below `extent` from the variables of `loop`, which maps each to its extent; None if none is natural."""
    same = [name for name, size in loop.items() if size == extent]
    groups = [f"{name} // {size // extent}" for name, size in loop.items() if size > extent and size % extent == 0]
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


def _reduced_to(text, bound):
    """Unlike clamping, a remainder still shows nearly every error in its operand."""
    return f"T.cast({text}, 'int32') % {min(bound, 6) + 1}"


def _expression(p, operands, loop, dtype, depth):
    if depth == 0:
        text, bound = p.pick(operands)
        return (
            (f"T.cast({text}, '{dtype}')", bound)
            if bound <= 2**15
            else (f"T.cast({_reduced_to(text, 6)}, '{dtype}')", 6)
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


def _value(p, loop, target, extra=()):
    operands = _operands(p, loop, target) + list(extra)
    return _expression(p, operands, loop, p.pick(["float32", "float32", "int32"]), p.pick([1, 1, 2]))


def compute(p):
    like = p.pick(p.tiles)
    scope, shape, dtype = any_scope(p), like.shape if p.chance(0.85) else like.shape[::-1], any_dtype(p)
    if not p.has_room(scope, shape, dtype):
        return
    header, names = parallel(shape)
    value, bound = _value(p, dict(zip(names, shape, strict=True)), None)
    if bound > EXACT[dtype]:
        value, bound = _reduced_to(value, 6), 6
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
    value, bound = _value(p, dict(zip(names, tile.shape, strict=True)), tile, [(element, tile.magnitude)] * 4)
    with p.scope(header):
        if p.try_to_accumulate(tile, bound):
            p.emit(f"{element} += {value}")
        elif p.chance(0.3):
            with p.scope(f"if {p.pick(names)} {p.pick(['< 5', '% 3 == 1', '>= 16'])}:"):
                p.emit(f"{element} = {_reduced_to(value, tile.bound)}")
        else:
            p.emit(f"{element} = {_reduced_to(value, tile.bound)}")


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


def reduce(p):
    origin = p.pick(p.tiles)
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


def collect_in_reducer(p):
    source = p.pick(t for t in p.tiles if len(t.shape) == 2 and t.magnitude * max(t.shape) <= EXACT["float32"])
    if not source:
        return
    axis, name, summing = p.pick([0, 1]), p.name("r"), p.chance(0.6)
    shape, element = (source.shape[axis],), f"{name}[{'ij'[axis]}]"
    p.emit(f"{name} = T.alloc_reducer({shape}, 'float32', op='{'sum' if summing else 'max'}', replication='all')")
    p.emit(f"T.clear({name})")
    value = f"T.cast({source.name}[i, j], 'float32')"
    with p.scope(parallel(source.shape)[0]):
        p.emit(f"{element} += {value}" if summing else f"{element} = T.max({element}, {value})")
    p.emit(f"T.finalize_reducer({name})")
    tile = p.allocate(any_scope(p), shape, "float32", source.magnitude * max(source.shape))
    p.emit(f"T.copy({name}, {tile.name})")
    p.tiles.append(tile)


def _factor(p, rows, columns, dtype, in_registers):
    """A matrix of that shape as its text, its bound, and whether it is stored transposed; None if there is no room."""
    known = [t for t in p.tiles if t.shape in [(rows, columns), (columns, rows)] and t.magnitude <= 2048]
    tile = p.pick(known) if p.chance(0.7) else None
    if tile and tile.dtype != dtype:
        tile = converted(p, tile, "fragment" if p.chance(0.6) else "shared", dtype)
    if tile:
        return tile.name, tile.magnitude, tile.shape != (rows, columns) or (rows == columns and p.chance(0.3))
    transposed = p.chance(0.35)
    shape = [columns, rows] if transposed else [rows, columns]
    scope = "fragment" if p.chance(in_registers) else "shared"
    axis = p.pick([0, 1]) if scope == "shared" and p.chance(0.1) else None
    whole = [extent * (2 if i == axis else 1) for i, extent in enumerate(shape)]
    if not p.has_room(scope, whole, dtype):
        return None
    tile = loaded(p, scope, whole, dtype)
    if axis is None:
        return tile.name, INPUT_BOUND, transposed
    start = p.pick([str(shape[axis]), f"{p.pick(p.blocks + p.loops).name} % 2 * {shape[axis]}"])
    slices = [f"{start} : {start} + {shape[axis]}" if i == axis else ":" for i in range(2)]
    return f"{tile.name}[{', '.join(slices)}]", INPUT_BOUND, transposed


def gemm(p, extents, target=None):
    """Multiplies into `target`, or else into a new tile."""
    dtype, result = p.pick(pair for pair in GEMM_TYPES if not target or pair[1] == target.dtype)
    m, n = target.shape if target else (p.pick(extents[0]), p.pick(extents[1]))
    k = p.pick(extents[1])
    if not target and not p.has_room("fragment", (m, n), result):
        return
    visible = p.tiles
    p.tiles = [tile for tile in visible if tile is not target]
    a, b = _factor(p, m, k, dtype, 0.2), _factor(p, k, n, dtype, 0.05)
    p.tiles = visible + [tile for tile in p.tiles if tile not in visible]
    if not a or not b:
        return
    # The tensor cores add 8-bit floats with about 13 bits of precision.
    limit = 2048 if "float8" in dtype else EXACT[result]
    bound = a[1] * b[1] * k
    if (target.magnitude if target else bound + 1) > limit or (target and not p.try_to_accumulate(target, bound)):
        return
    options = ", transpose_A=True" * a[2] + ", transpose_B=True" * b[2]
    options += p.pick(["", "", ", policy=T.GemmWarpPolicy.FullRow", ", policy=T.GemmWarpPolicy.FullCol"])
    if target and p.loops and p.chance(0.15):
        options += f", clear_accum={p.loops[-1].name} == 0"
    if not target and p.chance(0.5):
        target, options = p.allocate("fragment", (m, n), result, bound), options + ", clear_accum=True"
        p.tiles.append(target)
    elif not target:
        target = accumulator(p, (m, n), result, headroom=bound)
        target.spent = bound
    p.emit(f"T.gemm({a[0]}, {b[0]}, {target.name}{options})")


def per_thread(p):
    """Plain SIMT code that reads a shared tile, and leaves its results in another or in global memory."""
    source = p.pick(t for t in p.tiles if t.scope == "shared" and t.magnitude <= 2**15)
    if not source:
        return
    count, own, total = len(p.threads), f"(tx - {p.threads.start})", p.name("total")
    p.emit(f"{total} = T.alloc_var('int32')")
    with p.scope(f"for step in {p.pick(['T.serial(3)', 'T.unroll(4)', 'T.serial(tx % 4)'])}:"):
        indices = [f"(tx * {p.pick([1, 3])} // {p.pick([1, 4])} + step) % {extent}" for extent in source.shape]
        p.emit(f"{total} += T.cast({source.name}[{', '.join(indices)}], 'int32')")
    if count % 32 == 0 and p.threads.start % 32 == 0 and p.chance(0.4):
        p.emit(f"{total} = {p.pick([f'T.shfl_xor({total}, 5)', f'T.warp_reduce_max({total})'])}")
    if p.chance(0.5):
        slot, slots = own_slot(p, p.blocks + p.loops)
        p.emit(f"{p.tensor('y', 'int32', [slots, count]).name}[{slot}, {own}] = {total}")
        return
    tile = p.allocate("shared", (count,), "int32", 4 * source.magnitude)
    p.emit(f"{tile.name}[{p.pick([own, f'{count - 1} - {own}'])}] = {total}")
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
        p.emit(f"T.atomic_add({counts.name}[{_reduced_to(element, 6)}], 1)")
    p.tiles.append(counts)
