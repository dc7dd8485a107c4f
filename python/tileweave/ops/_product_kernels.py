"""The kernels of the tensor-parallel products.

Partial products wait in slots, one for each sender. A slot is cut into panels of one tile's columns, so that a tile is
contiguous, and one put can carry it to another node.
"""

from typing import Any

import tileweave.language as T

from ._activations import Epilogue
from ._compiled import compiled, name_of
from ._senders import Deal, flat, send_share
from ._signals import AGREED, COUNTERS, EPOCH, Flags, State, Team, is_last_of
from ._tiles import Form, Product, scale_types

_PEERS_PER_LOAD = 3  # Beside a GEMM, a block loads much more slowly than it stores.
_SUMMED_AT_ONCE = 2048


@T.macro
def _after(rank: Any, ahead: Any, ranks: Any) -> Any:
    other = rank + ahead - (ranks if rank + ahead >= ranks else 0)
    T.assume(other >= 0)
    return other


@compiled()
def gather_matmul_kernel(team: Team, form: Form, epilogue: Epilogue, keeps_shards: bool) -> Any:
    """With `keeps_shards`, this rank's own shard joins the others."""
    ranks, rows, N, K = T.dynamic("ranks, rows, N, K")
    tiling, (ScaleA, ScaleB) = form.tiling, scale_types()

    @T.macro
    def send_shard(a: Any, shards: Any, flags: Any, epoch: Any, sender: Any, senders: Any) -> None:
        """Rank r - 1 is the first to need this shard and rank r + 1 the last, so they get it in that order."""
        me, copies = team.me(), flat(shards)

        def place(first: Any) -> Any:
            return copies[me, first]

        own_place = place if keeps_shards or team.stride is not None else None
        for nearest in T.serial(1, T.max(ranks, 2), _PEERS_PER_LOAD):
            count = T.min(ranks - nearest, _PEERS_PER_LOAD)
            send_share(
                team, flat(a), place, own_place, count, lambda n: (me + ranks - nearest - n) % ranks, sender, senders
            )
            T.sync_threads()
            if T.get_thread_binding() == 0 and is_last_of(senders, lambda: flags[COUNTERS + nearest], epoch):
                for back in T.serial(nearest, nearest + count):
                    team.set(flags[me], epoch, (me + ranks - back) % ranks)

    @T.prim_func
    def all_gather_matmul(
        state: State,
        flags: Flags,
        shards: form.a.type(ranks, rows, K),
        a: form.a.type(rows, K),
        b: form.b.type(K, N),
        scale_a: ScaleA,
        scale_b: ScaleB,
        bias: epilogue.bias_type(N),
        c: form.out_type(ranks, T.dynamic("all_rows"), N),
        top: T.int32,  # Where this piece of the shards begins in `c`.
        blocks: T.int32,
        senders: T.int32,
        lag: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=tiling.threads) as block:
            product, deal, me, epoch = (
                Product(form, scale_a, scale_b),
                Deal(blocks, senders, lag),
                team.me(),
                state[EPOCH],
            )
            tiles = T.ceildiv(rows, tiling.rows) * T.ceildiv(N, tiling.columns)
            T.assume(me >= 0 and top >= 0)  # TMA stores need to know.

            @T.macro
            def multiply(source: Any, shard: Any, tile: Any) -> None:
                row, column = product.locate(tile, rows, N)
                acc = product.of(source, b, row, column, shard, top)
                epilogue.apply(acc, bias, column)
                T.copy(acc, c[shard, top + row, column])

            if state[AGREED] != 0:
                if block < senders:
                    send_shard(a, shards, flags, epoch, block, senders)
                for turn in T.serial(deal.first_turn(block), deal.turns_before(block, tiles)):
                    multiply(a, me, deal.tile(block, turn))
                for ahead in T.serial(1, ranks):
                    first, end = deal.turns_before(block, ahead * tiles), deal.turns_before(block, (ahead + 1) * tiles)
                    shard = _after(me, ahead, ranks)
                    if first < end:
                        if T.get_thread_binding() == 0:
                            team.wait(flags[shard], epoch)
                        for turn in T.serial(first, end):
                            multiply(shards, shard, deal.tile(block, turn) - ahead * tiles)

    return all_gather_matmul


def slots_shape(form: Form, ranks: Any, rows: Any, panels: Any) -> tuple[Any, ...]:
    return ranks, panels, rows, form.tiling.columns


@compiled()
def scatter_matmul_kernel(team: Team, form: Form, gathers: bool) -> Any:
    """Sends each tile to the rank that owns its rows. With `gathers`, it also gives all ranks the matrix `own`."""
    ranks, rows, panels, M, N, K = T.dynamic("ranks, rows, panels, M, N, K")
    tiling, (ScaleA, ScaleB), Slots = form.tiling, scale_types(), form.out_type(*slots_shape(form, ranks, rows, panels))

    @T.prim_func
    def matmul_scatter(
        state: State,
        slots: Slots,
        outbox: Slots,
        shards: form.out_type(ranks, rows, N),
        own: form.out_type(rows, N),
        a: form.a.type(M, K),
        b: form.b.type(K, N),
        scale_a: ScaleA,
        scale_b: ScaleB,
        pitch: T.int32,  # The rows of `a` for each rank,
        top: T.int32,  # and where this piece of them begins.
        owners: T.int32,  # How many ranks get tiles, from the next one on.
        blocks: T.int32,
        senders: T.int32,
        lag: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=tiling.threads) as block:
            product, deal, me = Product(form, scale_a, scale_b), Deal(blocks, senders, lag), team.me()
            tiles = T.ceildiv(rows, tiling.rows) * panels
            T.assume(me >= 0)
            if state[AGREED] != 0:
                if gathers and block < senders:
                    copies = flat(shards)

                    def place(first: Any) -> Any:
                        return copies[me, first]

                    send_share(team, flat(own), place, place, ranks - 1, lambda n: (me + 1 + n) % ranks, block, senders)
                for turn in T.serial(deal.first_turn(block), deal.turns_before(block, owners * tiles)):
                    passed = T.int32(T.uint32(deal.tile(block, turn)) // T.uint32(tiles))
                    owner = _after(me, passed + 1, ranks)  # At any moment, the ranks all send to different ranks.
                    row, column = product.locate(deal.tile(block, turn) - passed * tiles, rows, N)
                    acc, panel = product.of(a, b, owner * pitch + top + row, column), column // tiling.columns
                    count = T.min(rows - row, tiling.rows) * tiling.columns
                    team.send(acc, slots[me, panel, row, 0], owner, outbox[owner, panel, row, 0], count)
                team.complete()

    return matmul_scatter


@compiled()
def matmul_kernel(form: Form, epilogue: Epilogue, adds_slots: bool) -> Any:
    """The rows of `a @ b` from `top` on and, with `adds_slots`, what the other ranks have sent for them."""
    ranks, rows, panels, M, N, K = T.dynamic("ranks, rows, panels, M, N, K")
    tiling, (ScaleA, ScaleB) = form.tiling, scale_types()

    @T.prim_func
    def matmul(
        a: form.a.type(M, K),
        b: form.b.type(K, N),
        scale_a: ScaleA,
        scale_b: ScaleB,
        bias: epilogue.bias_type(N),
        slots: form.out_type(*slots_shape(form, ranks, rows, panels)),
        c: form.out_type(rows, N),
        top: T.int32,
        me: T.int32,
    ) -> None:
        with T.Kernel(T.ceildiv(N, tiling.columns), T.ceildiv(rows, tiling.rows), threads=tiling.threads) as (bx, by):
            T.use_swizzle(tiling.panel)
            row, column = by * tiling.rows, bx * tiling.columns
            acc = Product(form, scale_a, scale_b).of(a, b, top + row, column)
            if adds_slots:
                for ahead in T.serial(1, ranks):
                    sender = (me + ahead) % ranks
                    for i, j in T.Parallel(*acc.shape):
                        acc[i, j] += slots[sender, bx, T.min(row + i, rows - 1), j]
            epilogue.apply(acc, bias, column)
            T.copy(acc, c[row, column])

    return matmul


@compiled()
def add_slots_kernel(form: Form, epilogue: Epilogue) -> Any:
    ranks, rows, panels, N = T.dynamic("ranks, rows, panels, N")
    width = form.tiling.columns
    height = _SUMMED_AT_ONCE // width

    @T.prim_func
    def add_slots(
        slots: form.out_type(*slots_shape(form, ranks, rows, panels)),
        bias: epilogue.bias_type(N),
        c: form.out_type(rows, N),
        me: T.int32,
    ) -> None:
        with T.Kernel(T.ceildiv(rows, height), panels, threads=128) as (block, panel):
            total = T.alloc_fragment((height, width), "float32")
            T.clear(total)
            for turn in T.serial(ranks):
                sender = (me + 1 + turn) % ranks
                for i, j in T.Parallel(height, width):
                    total[i, j] += slots[sender, panel, block * height + i, j]
            epilogue.apply(total, bias, panel * width)
            T.copy(total, c[block * height, panel * width])

    return add_slots


@compiled()
def contract_shards_kernel(form: Form) -> Any:
    """The sum over shards of `p[shard].T @ q[shard]`, which is the gradient of a weight."""
    ranks, rows, M, N = T.dynamic("ranks, rows, M, N")
    tiling, name = form.tiling, name_of(form.a.dtype)

    @T.prim_func
    def contract_shards(
        p: T.StridedTensor((ranks, rows, M), (T.dynamic("p_pitch", "int64"), M, 1), name),
        q: T.StridedTensor((ranks, rows, N), (T.dynamic("q_pitch", "int64"), N, 1), name),
        c: form.out_type(M, N),
    ) -> None:
        with T.Kernel(T.ceildiv(N, tiling.columns), T.ceildiv(M, tiling.rows), threads=tiling.threads) as (bx, by):
            T.use_swizzle(tiling.panel)
            row, column, steps = by * tiling.rows, bx * tiling.columns, T.ceildiv(rows, tiling.depth)
            acc = Product(form).compute(
                lambda step: p[step // steps, step % steps * tiling.depth, row],
                lambda step: q[step // steps, step % steps * tiling.depth, column],
                ranks * steps,
            )
            T.copy(acc, c[row, column])

    return contract_shards
