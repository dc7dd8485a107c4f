"""Statements that multiply matrices."""

from generated.computations import accumulator, any_value, reduce, reduced_to, rescale
from generated.moves import converted, loaded, parallel
from generated.program import EXACT, INPUT_BOUND

GEMM_TYPES = [("float16", "float32")] * 5 + [("bfloat16", "float32")] * 2
GEMM_TYPES += [("float16", "float16"), ("float32", "float32"), ("int8", "int32"), ("float8_e4m3fn", "float32")]
GEMM_TYPES += [("float8_e5m2", "float32"), ("float64", "float64")]


def _factor(p, rows, columns, dtype, in_registers, given=None):
    """A matrix of that shape as its text, its bound, and whether it is stored transposed; None if there is no room."""
    known = [t for t in p.tiles if t.shape in [(rows, columns), (columns, rows)] and t.magnitude <= 2048]
    tile = given or (p.pick(known) if p.oddly(0.7) else None)
    if tile and tile.dtype != dtype:
        tile = converted(p, tile, "fragment" if p.chance(0.6) else "shared", dtype)
    if tile:
        return tile.name, tile.magnitude, tile.shape != (rows, columns) or (rows == columns and p.chance(0.3))
    transposed = p.chance(0.35)
    shape = [columns, rows] if transposed else [rows, columns]
    scope = "fragment" if p.oddly(in_registers) else "shared"
    if scope == "shared" and p.chance(0.06) and p.has_room(scope, [2, *shape], dtype):
        ring = loaded(p, scope, [2, *shape], dtype)
        return f"{ring.name}[{p.pick(p.blocks + p.loops).name} % 2, :, :]", INPUT_BOUND, transposed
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


def pick_types(p, result=None):
    pairs = [pair for pair in GEMM_TYPES if result in (None, pair[1])]
    return p.pick(pairs if p.oddly(1) else pairs[:7])


def gemm(p, extents, target=None, left=None, rows=None):
    """Multiplies into `target`, or else into a new tile, and returns that. `left` may give the first factor."""
    dtype, result = pick_types(p, target and target.dtype)
    m, n = target.shape if target else (rows or p.pick(extents[0]), p.pick(extents[1]))
    k = left.shape[1] if left else p.pick(extents[1])
    if not target and not p.has_room("fragment", (m, n), result):
        return None
    visible = p.tiles
    p.tiles = [tile for tile in visible if tile is not target]
    a, b = _factor(p, m, k, dtype, 0.2, left), _factor(p, k, n, dtype, 0.05)
    p.tiles = visible + [tile for tile in p.tiles if tile not in visible]
    if not a or not b:
        return None
    # The tensor cores add 8-bit floats with about 13 bits of precision.
    limit = 2048 if "float8" in dtype else EXACT[result]
    bound = a[1] * b[1] * k
    if (target.magnitude if target else bound + 1) > limit or (target and not p.try_to_accumulate(target, bound)):
        return None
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
    return target


def chained_gemms(p, extents, total):
    """A product, masked and rescaled, as the left factor of another: the shape of attention's loop."""
    scores = gemm(p, extents, rows=total.shape[0])
    if not scores:
        return
    header, _ = parallel(scores.shape)
    if p.chance(0.7):
        row, column = f"{p.blocks[0].name} * {scores.shape[0]} + i", f"{p.loops[-1].name} * {scores.shape[1]} + j"
        mask = p.pick(
            [f"{row} >= {column}", f"{column} < {p.scalar(p.random.randrange(400))}", f"{column} > {row} + 9"]
        )
        with p.scope(header):
            p.emit(f"{scores.name}[i, j] = T.if_then_else({mask}, {scores.name}[i, j], 0)")
    if p.chance(0.7):
        reduce(p, scores)
    dtype = pick_types(p, total.dtype)[0]
    value, _ = any_value(p, dict(zip("ij", scores.shape, strict=True)), None)
    weights = p.allocate("fragment" if p.chance(0.8) else "shared", scores.shape, dtype, 6)
    with p.scope(header):
        p.emit(f"{weights.name}[i, j] = {reduced_to(f'{scores.name}[i, j] + {value}', 6)}")
    p.tiles.append(weights)
    if p.chance(0.6):
        rescale(p, total)
    gemm(p, extents, total, left=weights)
