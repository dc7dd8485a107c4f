"""Statements whose results depend on a layout that the program chooses."""

from generated.moves import own_slot, parallel
from generated.simt import any_element


def loop_with_thread_layout(p):
    """Each iteration records the thread that runs it."""
    source = p.pick(t for t in p.tiles if t.scope == "shared" and t.magnitude <= 2**15)
    count = len(p.threads)
    if not source or p.threads.start % count:
        return
    rows, columns = p.pick([count, 2 * count]), p.pick([1, 3, 4])
    owners = [f"i % {count}", f"(i * {columns} + j) % {count}", f"({count - 1} - i % {count} + j * j) % {count}"]
    function, copies = f"lambda i, j: {p.pick(owners)}", 1
    if count % 2 == 0 and p.chance(0.3):
        function, copies = f"lambda i, j, copy: i % {count // 2} * 2 + 1 - copy", 2
    layout = f"T.Fragment(({rows}, {columns}), forward_thread_fn={function}, replicate={copies})"
    if not p.has_room("shared", (rows, columns), "int32"):
        return
    tile = p.allocate("fragment", (rows, columns), "int32", 512 + source.magnitude)
    p.bytes_used["shared"] += 4 * rows * columns  # The loop reaches fragments through shared memory.
    on_loop = p.chance(0.5)
    if not on_loop:
        p.emit(f"T.annotate_layout({{{tile.name}: {layout}}})")
    with p.scope(f"for i, j in T.Parallel({rows}, {columns}, loop_layout={layout if on_loop else None}):"):
        p.emit(f"{tile.name}[i, j] = tx + T.cast({any_element(p, source, 'i + j')}, 'int32')")
    slot, slots = own_slot(p, p.blocks + p.loops)
    p.emit(f"T.copy({tile.name}, {p.tensor('y', 'int32', [slots, rows, columns]).name}[{slot}, :, :])")


def store_with_memory_layout(p):
    """A tile goes to a tensor whose elements are stored in another order, and may hang over its edge."""
    source = p.pick(t for t in p.tiles if len(t.shape) == 2 and t.magnitude <= 2**15)
    if not source:
        return
    slot, slots = own_slot(p, p.blocks + p.loops)
    rows, columns = source.shape[0], max(4, source.shape[1] // 4 * 4)
    target = p.tensor("y", "float32", [slots, rows, columns])
    target.padding, target.dynamic_pitch, target.declared = 0, False, [str(extent) for extent in target.shape]
    order = p.pick(["s, j, i", "j // 4, s, i, j % 4", f"s, {rows - 1} - i, j", "s, i, j // 4, (j % 4) ^ (i % 4)"])
    p.emit(f"T.annotate_layout({{{target.name}: lambda s, i, j: ({order})}})")
    if p.chance(0.6) and min(source.shape) > 1:
        corner = f"{target.name}[{slot}, 0, 0]"
        p.emit(p.pick([f"T.copy({source.name}, {corner})", f"T.atomic_add({corner}, {source.name})"]))
        return
    with p.scope(parallel(source.shape)[0]):
        p.emit(f"{target.name}[{slot}, i, j] = {source.name}[i, j]")
