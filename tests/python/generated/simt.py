"""Statements that each thread runs for itself."""

from generated.computations import reduced_to
from generated.moves import any_dtype, own_slot, store, writable


def any_element(p, tile, index):
    return f"{tile.name}[{', '.join(f'({index}) % {extent}' for extent in tile.shape)}]"


def per_thread(p):
    """Plain SIMT code that reads a shared tile, and leaves its results in another or in global memory."""
    source = p.pick(t for t in p.tiles if (t.scope == "shared" or p.chance(0.3)) and t.magnitude <= 2**15)
    if not source:
        return
    count, own, total = len(p.threads), f"(tx - {p.threads.start})", p.name("total")
    p.emit(f"{total} = T.alloc_var('int32')")
    with p.scope(f"for step in {p.pick(['T.serial(3)', 'T.unroll(4)', 'T.serial(tx % 4)'])}:"):
        indices = [f"(tx * {p.pick([1, 3])} // {p.pick([1, 4])} + step) % {extent}" for extent in source.shape]
        p.emit(f"{total} += T.cast({source.name}[{', '.join(indices)}], 'int32')")
    if count % 32 == 0 and p.threads.start % 32 == 0 and p.chance(0.4):
        p.emit(f"{total} = {p.pick([f'T.shfl_xor({total}, 5)', f'T.warp_reduce_max({total})'])}")
    elif count == p.block_size and p.chance(0.4):
        p.emit(f"{total} = T.warp_reduce_min({total})")
    if p.chance(0.5):
        slot, slots = own_slot(p, p.blocks + p.loops)
        p.emit(f"{p.tensor('y', 'int32', [slots, count]).name}[{slot}, {own}] = {total}")
        return
    p.has_scalar_sharing = True
    tile = p.allocate("shared", (count,), "int32", 4 * source.magnitude)
    p.emit(f"{tile.name}[{p.pick([own, f'{count - 1} - {own}'])}] = {total}")
    p.tiles.append(tile)


def exchange_in_branch(p):
    """Some threads pass values to each other through shared memory, so their branch needs barriers inside."""
    count, own = len(p.threads), f"(tx - {p.threads.start})"
    p.has_scalar_sharing = True
    tile = p.allocate("shared", (count,), "int32", 6)
    p.emit(f"T.clear({tile.name})")
    with p.scope(f"if {p.pick([f'{own} < {count // 2 + 1}', 'tx % 3 != 0', f'{own} >= 8'])}:"):
        p.emit(f"{tile.name}[{own}] = tx % 7")
        with p.scope(f"for step in T.serial({p.pick([1, 2, 3])}):"):
            p.emit(f"seen = {tile.name}[({own} * 5 + step + 33) % {count}]")
            p.emit(f"{tile.name}[{own}] = (seen + tx) % 7")
    p.tiles.append(tile)


def through_local_array(p):
    width, count, values = p.pick([2, 3, 4, 8, 16, 32]), len(p.threads), p.name("values")
    length = count * width - p.pick([0, 0, 1, width])
    slot, slots = own_slot(p, p.blocks + p.loops)
    dtype = any_dtype(p).replace("uint8", "int8") if width % 2 == 0 else "float16"
    source, target = p.tensor("x", dtype, [length]), p.tensor("y", any_dtype(p), [slots, length])
    start = f"(tx - {p.threads.start}) * {width}"
    p.emit(f"{values} = T.alloc_local(({width},), '{dtype}')")
    if p.chance(0.3):
        p.emit(f"T.copy({source.name}[{start}], {values})")
    else:
        with p.scope(f"for v in T.vectorized({width}):"):
            p.emit(f"{values}[v] = {source.name}[{start} + v]")
    with p.scope(f"for v in T.vectorized({width}):"):
        element = p.pick([f"{values}[v]", f"{values}[{width - 1} - v]", f"{values}[(v + tx) % {width}]"])
        p.emit(f"{target.name}[{slot}, {start} + v] = {element}")


def set_one_element(p):
    """One thread sets an element of a tile. All hold a fragment of one element, and may all set that."""
    source, target = p.pick(p.tiles), p.pick(writable(p))
    if not target:
        return
    p.has_scalar_sharing = True
    value = reduced_to(any_element(p, source, p.pick(["0", "5", p.blocks[0].name])), target.bound)
    if target.scope == "fragment" and target.shape == (1,) and p.chance(0.5):
        p.emit(f"{target.name}[0] = {value}")
        return
    with p.scope(f"if tx == {p.pick(p.threads)}:"):
        p.emit(f"{any_element(p, target, '3')} = {value}")
    if target.scope == "fragment":
        store(p, target)  # It is this that makes it one tile, and not a variable of each thread.


def update_once(p):
    """Every thread runs the statement, and yet the element grows once."""
    source = p.pick(t for t in p.tiles if t.magnitude <= 2**15)
    if source:
        slot, slots = own_slot(p, p.blocks)
        term = f"T.cast({any_element(p, source, '1')}, 'int32')"
        p.emit(f"{p.tensor('y', 'int32', [slots]).name}[{slot}] += {term}")
