"""Statements that move tiles: to and from global memory, and on chip."""

import dataclasses
import math

from generated.program import BYTES, EXACT, INPUT_BOUND, bound_after_cast

COMMON_TYPES = ["float16", "float16", "bfloat16", "float32", "float32", "int32"]


def any_dtype(p):
    return p.pick(COMMON_TYPES if p.chance(0.75) else BYTES)


def any_scope(p):
    return p.pick(["shared", "fragment"])


def writable(p):
    return [tile for tile in p.tiles if tile not in p.read_only]


def parallel(shape):
    """The header of a loop over `shape`, and its variables."""
    names = list("ijl"[: len(shape)])
    return f"for {', '.join(names)} in T.Parallel({', '.join(map(str, shape))}):", names


def _ragged(p, extent, tile_extent):
    if p.chance(0.6):
        return extent
    if not p.oddly(1):
        return max(8, extent + p.pick([-8, 8, -16, -40]))
    return max(1, extent + p.pick([-1, 1, -8, 8, -16, -(tile_extent // 2), -tile_extent - 3]))


def _source_axis(p, extent):
    """Where a tile starts along one axis of an input, and how long that axis is."""
    counter = p.pick(p.loops[-1:] * 3 + p.loops + p.blocks + [None])
    start, length = (f"{counter.name} * {extent}", counter.extent * extent) if counter else ("0", extent)
    if p.chance(0.06):
        table = p.tensor("at", "int32", [counter.extent if counter else 1], low=-1, high=max(length // extent, 1))
        start = f"{table.name}[{counter.name if counter else 0}] * {p.pick([extent, extent, 1])}"
    elif p.oddly(0.12):
        shift = p.pick([1, 3, 8, 16, -1, -8] if counter and counter.extent > 1 else [1, 3, 8, 16])
        start, length = f"{start} + {shift}", length + max(shift, 0)
    return start, _ragged(p, max(length, 1), extent)


def _subscripts(p, starts, shape, lead, middle=None):
    if middle is None and p.chance(0.5):
        return ", ".join([*lead, *starts])
    slices = [f"{start} : {start} + {extent}" for start, extent in zip(starts, shape, strict=True)]
    return ", ".join([*lead, *slices[:-1], *([middle] if middle else []), slices[-1]])


def _load_pages(p, tile):
    """One copy for each page, from wherever a table says."""
    pages = p.pick(count for count in (2, 4, 8) if tile.shape[0] % count == 0)
    size, counter, page = tile.shape[0] // pages, p.pick(p.loops[-1:] or p.blocks), p.name("page")
    table = p.tensor("at", "int32", [max(counter.extent, 1), pages], low=-1, high=6)
    source = p.reach(p.tensor("x", tile.dtype, [6 * size, tile.shape[1]]))
    with p.scope(f"for {page} in T.{p.pick(['serial', 'unroll'])}({pages}):"):
        start, rows = f"{table.name}[{counter.name}, {page}] * {size}", f"{page} * {size}"
        p.emit(f"T.copy({source}[{start} : {start} + {size}, :], {tile.name}[{rows} : {rows} + {size}, :])")


def load_into(p, tile):
    if tile.scope == "shared" and len(tile.shape) == 2 and tile.shape[0] % 4 == 0 and p.chance(0.1):
        _load_pages(p, tile)
        return
    dtype = tile.dtype if not p.oddly(0.15) and tile.dtype != "uint8" else p.pick(COMMON_TYPES)
    starts, lengths = map(list, zip(*(_source_axis(p, extent) for extent in tile.shape), strict=True))
    batch = p.pick(p.blocks) if p.chance(0.25) else None
    if p.oddly(0.15):
        header, names = parallel(tile.shape)
        indices = [f"{start} + {name}" for start, name in zip(starts, names, strict=True)]
        if p.chance(0.4):
            rows = p.tensor("rows", "int32", [lengths[0]], low=-1, high=lengths[0] - 1)
            indices[0] = f"{rows.name}[{indices[0]}]"
        source = p.reach(p.tensor("x", dtype, lengths))
        with p.scope(header):
            value = f"{source}[{', '.join(indices)}]"
            if p.chance(0.3):
                value = f"T.if_then_else({indices[-1]} < {lengths[-1] - p.pick([0, 0, 1])}, {value}, 0)"
            p.emit(f"{tile.name}[{', '.join(names)}] = {value}")
    elif batch and p.chance(0.5):
        source = p.reach(p.tensor("x", dtype, [*lengths[:-1], batch.extent, lengths[-1]]))
        p.emit(f"T.copy({source}[{_subscripts(p, starts, tile.shape, [], batch.name)}], {tile.name})")
    else:
        source = p.reach(p.tensor("x", dtype, [batch.extent, *lengths] if batch else lengths))
        p.emit(f"T.copy({source}[{_subscripts(p, starts, tile.shape, [batch.name] if batch else [])}], {tile.name})")


def loaded(p, scope, shape, dtype):
    tile = p.allocate(scope, shape, dtype, bound_after_cast(INPUT_BOUND, dtype))
    load_into(p, tile)
    p.tiles.append(tile)
    return tile


def reload(p):
    if tile := p.pick(t for t in writable(p) if t.bound >= bound_after_cast(INPUT_BOUND, t.dtype)):
        load_into(p, tile)


def own_slot(p, counters):
    """A number that differs for each value of `counters`, and how many there are."""
    slot = "0"
    for counter in counters:
        slot = counter.name if slot == "0" else f"({slot} * {counter.extent} + {counter.name})"
    return slot, math.prod(max(counter.extent, 1) for counter in counters)


def output_region(p, shape, dtype, counters):
    """The name of a new tensor, and the starts of a tile in it that no other value of `counters` shares."""
    slot, slots = own_slot(p, counters)
    lengths, starts, lead = list(shape), ["0"] * len(shape), []
    if p.chance(0.3):
        lead = [slot]
    else:
        axis = p.random.randrange(len(shape))
        lengths[axis], starts[axis] = slots * shape[axis], f"{slot} * {shape[axis]}"
    if p.chance(0.1):
        shift = p.pick([1, 4, 8])
        lengths[-1], starts[-1] = lengths[-1] + shift, f"{starts[-1]} + {shift}"
    lengths = [_ragged(p, length, extent) for length, extent in zip(lengths, shape, strict=True)]
    return p.reach(p.tensor("y", dtype, [slots] * len(lead) + lengths)), lead, starts


def store(p, tile=None):
    tile = tile or p.pick(p.tiles)
    dtype = tile.dtype if p.chance(0.7) else any_dtype(p)
    # Later iterations overwrite earlier ones, unless each has its own place.
    target, lead, starts = output_region(p, tile.shape, dtype, p.blocks + (p.loops if p.chance(0.8) else []))
    if p.chance(0.15):
        header, names = parallel(tile.shape)
        indices = lead + [f"{start} + {name}" for start, name in zip(starts, names, strict=True)]
        with p.scope(header):
            p.emit(f"{target}[{', '.join(indices)}] = {tile.name}[{', '.join(names)}]")
        return
    region = f"{target}[{_subscripts(p, starts, tile.shape, lead)}]"
    p.emit(f"T.copy({tile.name}, {region})")
    bound, scope = bound_after_cast(tile.magnitude, dtype), any_scope(p)
    if p.chance(0.08) and bound and p.has_room(scope, tile.shape, dtype):
        again = p.allocate(scope, tile.shape, dtype, bound)
        p.emit(f"T.copy({region}, {again.name})")
        p.tiles.append(again)


def accumulate_globally(p):
    tile = p.pick(p.tiles)
    repeats = math.prod(counter.extent for counter in p.blocks + p.loops)
    dtype = p.pick(["float32", "float32", "int32", "float16", "bfloat16"])
    total = tile.magnitude * repeats + INPUT_BOUND
    if bound_after_cast(total, dtype) != total:
        return
    target, lead, starts = output_region(p, tile.shape, dtype, p.blocks[: p.pick([0, 1])])
    operation = p.pick(["add", "add", "add", "max", "min"])
    if p.chance(0.5):
        p.emit(f"T.atomic_{operation}({target}[{_subscripts(p, starts, tile.shape, lead)}], {tile.name})")
        return
    header, names = parallel(tile.shape)
    indices = lead + [f"{start} + {name}" for start, name in zip(starts, names, strict=True)]
    with p.scope(header):
        p.emit(f"T.atomic_{operation}({target}[{', '.join(indices)}], {tile.name}[{', '.join(names)}])")


def converted(p, source, scope, dtype):
    bound = bound_after_cast(source.magnitude, dtype)
    if bound is None or not p.has_room(scope, source.shape, dtype):
        return None
    tile = p.allocate(scope, source.shape, dtype, bound)
    p.emit(f"T.copy({source.name}, {tile.name})")
    p.tiles.append(tile)
    return tile


def copy(p):
    source = p.pick(p.tiles)
    converted(p, source, any_scope(p), source.dtype if p.chance(0.5) else any_dtype(p))


def _window(p, tile, extents):
    slices = []
    for whole, extent in zip(tile.shape, extents, strict=True):
        start = str(p.pick([0, whole - extent, (whole - extent) // 2]))
        if whole >= 2 * extent and p.chance(0.3):
            start = f"{p.pick(p.blocks + p.loops).name} % {whole // extent} * {extent}"
        slices.append(f"{start} : {start} + {extent}")
    return f"{tile.name}[{', '.join(slices)}]"


def _part_of(p, extent):
    return p.pick([extent, extent, max(extent // 2, 1), p.random.randint(1, extent)])


def copy_window(p):
    target = p.pick(writable(p))
    if not target:
        return
    fits = [t for t in p.tiles if (bound_after_cast(t.magnitude, target.dtype) or math.inf) <= target.bound]
    if source := p.pick(t for t in fits if len(t.shape) == len(target.shape)):
        extents = [_part_of(p, min(a, b)) for a, b in zip(source.shape, target.shape, strict=True)]
        p.emit(f"T.copy({_window(p, source, extents)}, {_window(p, target, extents)})")


def fill_window(p):
    if tile := p.pick(writable(p)):
        value = p.pick(["0", "1", f"{p.pick(p.blocks).name} % 2"])
        p.emit(f"T.fill({_window(p, tile, [_part_of(p, extent) for extent in tile.shape])}, {value})")


def transpose(p):
    source = p.pick(t for t in p.tiles if t.scope == "shared" and len(t.shape) == 2)
    if source and p.has_room("shared", source.shape, source.dtype):
        tile = p.allocate("shared", source.shape[::-1], source.dtype, source.magnitude)
        p.emit(f"T.transpose({source.name}, {tile.name})")
        p.tiles.append(tile)


def view(p):
    """From here on a tile is seen in another shape, and one of integers perhaps in narrower ones."""
    tile = p.pick(t for t in writable(p) if not t.headroom)
    if not tile:
        return
    dtype = p.pick(["int32", "int16", "int8"]) if tile.dtype == "int32" else tile.dtype
    count = int(math.prod(tile.shape) * BYTES[tile.dtype] / BYTES[dtype])
    columns = p.pick(n for n in [2, 4, 6, 8, 16, 32, 64, 128, count] if count % n == 0)
    seen = dataclasses.replace(tile, name=p.name("v"), shape=(count // columns, columns), dtype=dtype)
    if dtype != tile.dtype:
        seen.bound = EXACT[dtype] + 1
        p.read_only = [*p.read_only, seen]
    p.emit(f"{seen.name} = T.view({tile.name}, {seen.shape}, '{dtype}')")
    p.tiles = [seen if t is tile else t for t in p.tiles]


def copy_run_time_extent(p):
    """From tensor to tensor, over a length that only the call knows."""
    rows, most = p.pick([1, 3, 16]), p.pick([5, 64, 300, 2100])
    length = p.scalar(p.pick([0, most, p.random.randint(1, most)]))
    source = p.tensor("x", any_dtype(p).replace("uint8", "int8"), [rows, _ragged(p, most, most)])
    slot, slots = own_slot(p, p.blocks + p.loops)
    target = p.tensor("y", any_dtype(p), [slots, rows, most])
    if p.chance(0.5):
        p.emit(f"T.copy({source.name}[:{rows}, :{length}], {target.name}[{slot}, :{rows}, :{length}])")
        return
    with p.scope(f"for i, j in T.Parallel({rows}, {length}):"):
        p.emit(f"{target.name}[{slot}, i, j] = {source.name}[i, j]")


def store_to_run_time_end(p):
    """The slice may end before the tile does."""
    tile = p.pick(p.tiles)
    slot, slots = own_slot(p, p.blocks + p.loops)
    target = p.tensor("y", tile.dtype, [slots, *(extent + 8 for extent in tile.shape)])
    ends = [p.scalar(p.random.randint(0, extent + 4)) if p.chance(0.6) else extent for extent in tile.shape]
    if all(extent > 1 for extent in tile.shape):
        p.emit(f"T.copy({tile.name}, {target.name}[{slot}, {', '.join(f':{end}' for end in ends)}])")


def shift_in_place(p):
    """A part of a tensor moves onto another part, forwards or backwards."""
    shape = p.pick([[p.pick([40, 900, 20000])], [p.pick([6, 70]), p.pick([8, 130])]])
    slot, slots = own_slot(p, p.blocks)
    tensor = p.tensor("y", any_dtype(p).replace("uint8", "int8"), [slots, *shape])
    tensor.padding, tensor.dynamic_pitch = 0, False
    sides = [[], []]
    for extent in shape:
        distance = p.pick([0, 1, 4])
        length = p.scalar(extent - distance) if p.chance(0.3) else extent - distance
        for side, start in zip(sides, p.pick([(0, distance), (distance, 0)]), strict=True):
            side.append(f"{start} : {start} + {length}")
    p.emit(f"T.copy({tensor.name}[{slot}, {', '.join(sides[0])}], {tensor.name}[{slot}, {', '.join(sides[1])}])")
