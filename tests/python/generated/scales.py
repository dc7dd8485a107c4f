"""Statements in a T.Scale: each unit works on its parts of some tensors, and the units combine what they have."""

import contextlib
import math

from generated import computations, products
from generated.program import EXACT, INPUT_BOUND

WIDTHS = {"warpgroup": 128, "warp": 32, "thread": 1}


def _part(p, stem, dtype, shape, count):
    """A unit's part of a new tensor, which has one for each unit of each block or cluster."""
    axis = p.pick([0, len(shape)])
    whole = [p.blocks[0].extent * math.prod(block.extent for block in p.blocks[1:]), *shape]
    if axis == 0:
        whole[1] *= count
    else:
        whole[-1] *= count
    tensor, part = p.tensor(stem, dtype, whole), p.name("part")
    indices = ", ".join(f"i{each}" for each in range(len(whole)))
    layout = "T.FullCol" if axis else f"lambda {indices}: i1 // {shape[0]}"
    p.emit(f"{part} = T.view({tensor.name}, layout={layout})")
    return f"{part}[owner, {', '.join(':' * len(shape))}]"


def _load(p, shape, count):
    scope, dtype = p.pick(["shared", "fragment"]), p.pick(["float16", "float32", "int32", "bfloat16"])
    if p.has_room(scope, shape, dtype):
        tile = p.allocate(scope, shape, dtype, INPUT_BOUND * count)
        p.emit(f"T.copy({_part(p, 'p', dtype, shape, count)}, {tile.name})")
        p.tiles.append(tile)
        if p.chance(0.6) and tile.bound <= EXACT[dtype]:
            p.emit(f"T.allreduce({tile.name})")


def _has_slots(p, tile, count):
    return tile.dtype in ("float16", "float32", "int32") and math.prod(tile.shape) * count <= 4096


def _take_extreme(p, count):
    if tile := p.pick(tile for tile in p.tiles if _has_slots(p, tile, count)):
        p.emit(f'T.allreduce({tile.name}, op="{p.pick(["max", "min"])}")')


def _gather(p, count):
    if tile := p.pick(tile for tile in p.tiles if _has_slots(p, tile, count)):
        dim = p.random.randrange(len(tile.shape))
        shape = [extent * (count if axis == dim else 1) for axis, extent in enumerate(tile.shape)]
        if p.has_room("shared", shape, tile.dtype):
            whole = p.allocate("shared", shape, tile.dtype, tile.magnitude)
            p.emit(f"T.allgather({tile.name}, {whole.name}, dim={dim})")
            p.tiles.append(whole)


def in_scale(p, extents, may_cluster):
    levels = [
        level
        for level, width in WIDTHS.items()
        if p.block_size % width == 0 and (width == 1 or p.block_size <= 8 * width)
    ]
    level = p.pick(levels * 2 + ["block"] * 2 * may_cluster)
    is_cluster = level == "block"
    count = p.blocks[0].extent if is_cluster else p.block_size // WIDTHS[level]
    p.cluster = count if is_cluster else None
    shape = [p.pick([1, 2, 3]), p.pick([1, 4])] if level == "thread" else [p.pick([4, 16, 17]), p.pick([6, 16, 32])]
    outer = p.tiles, p.threads
    p.tiles, p.threads, p.copies = [], p.threads if is_cluster else range(WIDTHS[level]), 1 if is_cluster else count
    p.may_hoist = False
    with p.scope(f'with T.Scale("{"cta_cluster" if is_cluster else "block"}") as (owner, _):'):
        with p.scope(f'with T.Scale("{level}") as (unit, _):'):
            repeats = p.chance(0.3)
            with (
                p.scope(f"for _ in T.Pipelined(2, num_stages={p.pick([0, 2])}):")
                if repeats
                else contextlib.nullcontext()
            ):
                _load(p, shape, count)
                for _ in range(p.pick([0, 1, 2, 3]) if p.tiles else 0):
                    steps = [lambda: _take_extreme(p, count), lambda: _gather(p, count), lambda: p.emit("T.barrier()")]
                    steps += [lambda: computations.compute(p), lambda: computations.reduce(p)]
                    steps += [lambda: products.gemm(p, extents)] * (level in ("block", "warpgroup"))
                    p.pick(steps)()
                for tile in p.tiles:
                    if "float8" not in tile.dtype and "4" not in tile.dtype.replace("64", ""):
                        p.emit(f"T.copy({tile.name}, {_part(p, 'y', tile.dtype, list(tile.shape), count)})")
    p.tiles, p.threads = outer
    p.copies, p.may_hoist = 1, True
