"""The kernels of a dispatch and a combine whose sizes are all known beforehand.

An *entry* is one choice of one token of one rank, numbered in that order. A token travels once to each rank that has
one of its experts, and its choices travel to all ranks. So each can put its experts' entries in order by itself.
"""

from typing import Any, NamedTuple

import tileweave.language as T

from ._compiled import compiled, name_of
from ._signals import AGREED, State, Team
from ._tiles import SCALE_BLOCK

_THREADS, _ROUTING_THREADS = 128, 256
_LONGEST_PART = 8192
_LARGEST_FLOAT8 = 448.0


class Rows(NamedTuple):
    """Rows of `columns` elements, which may have a float32 scale for each block of them."""

    dtype: Any
    columns: int
    scales: int = 0

    @property
    def part(self) -> int:
        """What a block holds of a row at a time."""
        return min(self.columns, _LONGEST_PART)

    def type(self, *lead: Any) -> Any:
        return T.Tensor((*lead, self.columns), name_of(self.dtype))

    def scales_type(self, *lead: Any) -> Any:
        return T.Tensor((*lead, self.scales), "float32")


@T.macro
def _quantize(x: Any, token: Any, first: Any, tile: Any, scales: Any) -> None:
    blocks = scales.shape[0]
    wide, narrow = T.alloc_fragment((blocks, SCALE_BLOCK), "float32"), T.reshape(tile, (blocks, SCALE_BLOCK))
    for i, j in T.Parallel(blocks, SCALE_BLOCK):
        wide[i, j] = x[token, first + i * SCALE_BLOCK + j]
    T.reduce_absmax(wide, scales, dim=1)
    for i in T.Parallel(blocks):
        scales[i] = T.max(scales[i], 1e-30) / _LARGEST_FLOAT8
    for i, j in T.Parallel(blocks, SCALE_BLOCK):
        narrow[i, j] = wide[i, j] * (1 / scales[i])


@compiled()
def sending_kernel(team: Team, given_dtype: Any, rows: Rows, index_dtype: Any, topk: int) -> Any:
    """Quantizes the tokens on the way, unless they have the rows' dtype already."""
    ranks, capacity, tokens = T.dynamic("ranks, capacity, tokens")

    @T.prim_func
    def send_tokens(
        state: State,
        inbox: rows.type(ranks, capacity),
        inbox_scales: rows.scales_type(ranks, capacity),
        inbox_choices: T.Tensor((ranks, capacity, topk), "int32"),
        x: T.Tensor((tokens, rows.columns), name_of(given_dtype)),
        scales: rows.scales_type(tokens),
        topk_idx: T.Tensor((tokens, topk), name_of(index_dtype)),
        local_experts: T.int32,
    ) -> None:
        with T.Kernel(capacity, T.ceildiv(rows.columns, rows.part), threads=_THREADS) as (token, part):
            me, first, first_scale = team.me(), part * rows.part, part * (rows.part // SCALE_BLOCK)
            tile, choices = T.alloc_fragment((rows.part,), name_of(rows.dtype)), T.alloc_fragment((topk,), "int32")
            tile_scales = T.alloc_fragment((T.ceildiv(rows.part, SCALE_BLOCK),), "float32")
            if given_dtype != rows.dtype:
                _quantize(x, token, first, tile, tile_scales)
            else:
                T.copy(x[token, first], tile)
                if rows.scales:
                    T.copy(scales[token, first_scale], tile_scales)
            for i in T.Parallel(topk):  # Any number that is no expert stays one.
                choices[i] = T.clamp(topk_idx[token, i], -(2**31), 2**31 - 1) if token < tokens else -1

            @T.macro
            def send(what: Any, to: Any, start: Any, member: Any) -> None:
                count = T.min(to.shape[2] - start, what.shape[0])
                team.send(what, to[me, token, start], member, to[me, token, start], count)

            for ahead in T.serial(ranks if state[AGREED] != 0 else 0):
                member = (me + ahead) % ranks
                goes = T.alloc_var("bool")
                for i in T.unroll(topk):
                    goes |= (topk_idx[token, i] >= member * local_experts) & (
                        topk_idx[token, i] < (member + 1) * local_experts
                    )
                if goes and token < tokens:
                    send(tile, inbox, first, member)
                    if rows.scales:
                        send(tile_scales, inbox_scales, first_scale, member)
                if part == 0:
                    send(choices, inbox_choices, 0, member)
            team.complete()

    return send_tokens


@compiled()
def ordering_kernel(experts: int) -> Any:
    """A block lists the entries of each of this rank's experts.

    One more checks all experts, as it does on every rank.
    """
    entries, local_experts, room = T.dynamic("entries, local_experts, room")

    @T.macro
    def check(choices: Any, report: Any) -> None:
        tokens, stray = T.alloc_shared((experts,), "int32"), T.alloc_shared((1,), "int32")
        worst, most = T.alloc_shared((1,), "int32"), T.alloc_fragment((1,), "int32")
        thread = T.get_thread_binding()
        T.clear(tokens)
        T.fill(stray, -1)
        T.fill(worst, experts)
        for entry in T.serial(thread, entries, _ROUTING_THREADS):
            expert = choices[entry]
            if 0 <= expert < experts:
                T.atomic_add(tokens[expert], 1)
            elif expert != -1:
                T.atomic_exch(stray[0], expert)
        T.sync_threads()
        T.reduce_max(tokens, most, dim=0)
        for expert in T.Parallel(experts):
            if tokens[expert] == most[0]:
                T.atomic_min(worst[0], expert)
        T.sync_threads()
        if thread == 0 and (stray[0] != -1 or tokens[worst[0]] > room):
            is_pending = T.alloc_var("int64")
            T.ld(report[0], is_pending, scope="sys", sem="acquire")
            if is_pending == 0:
                is_stray = stray[0] != -1
                report[1], report[2], report[3] = (
                    stray[0] if is_stray else worst[0],
                    0 if is_stray else tokens[worst[0]],
                    room,
                )
                T.st(report[0], 1, scope="sys", sem="release")

    @T.prim_func
    def order_entries(
        state: State,
        choices: T.Tensor((entries,), "int32"),
        origins: T.Tensor((local_experts, room), "int32"),
        counts: T.Tensor((local_experts,), "int32"),
        report: T.Tensor((4,), "int64"),
        first_expert: T.int32,
    ) -> None:
        with T.Kernel(local_experts + 1, threads=_ROUTING_THREADS) as block:
            thread, each = T.get_thread_binding(), T.ceildiv(entries, _ROUTING_THREADS)
            if block == 0:
                if state[AGREED] != 0:
                    check(choices, report)
            else:
                ends = T.alloc_shared((_ROUTING_THREADS,), "int32")
                place: Any = T.alloc_var("int32")
                end = T.min(thread * each + each, entries) if state[AGREED] != 0 else 0
                for entry in T.serial(thread * each, end):
                    place += T.int32(choices[entry] == first_expert + block - 1)
                ends[thread] = place
                T.cumsum(ends)
                if place > 0:
                    place = ends[thread] - place
                    for entry in T.serial(thread * each, end):
                        if choices[entry] == first_expert + block - 1:
                            origins[block - 1, place] = entry  # A store beyond the edge is dropped.
                            place += 1
                if thread == 0:
                    counts[block - 1] = T.min(ends[_ROUTING_THREADS - 1], room)

    return order_entries


@T.macro
def _copy_row(source: Any, source_row: Any, target: Any, expert: Any, row: Any) -> None:
    """Without a source, the row becomes zeros."""
    columns = target.shape[2]
    tile = T.alloc_fragment((min(columns, _LONGEST_PART),), target.dtype)
    for first in T.serial(0, columns, tile.shape[0]):
        if source is None:
            T.clear(tile)
        else:
            T.copy(source[source_row, first], tile)
        T.copy(tile, target[expert, row, first])


@compiled()
def filling_kernel(rows: Rows, topk: int, zero_padding: bool) -> Any:
    local_experts, room, tokens = T.dynamic("local_experts, room, tokens")

    @T.prim_func
    def fill_experts(
        inbox: rows.type(tokens),
        inbox_scales: rows.scales_type(tokens),
        origins: T.Tensor((local_experts, room), "int32"),
        counts: T.Tensor((local_experts,), "int32"),
        recv_x: rows.type(local_experts, room),
        recv_scales: rows.scales_type(local_experts, room),
        blocks_each: T.int32,
    ) -> None:
        with T.Kernel(local_experts, blocks_each, threads=_THREADS) as (expert, block):
            for row in T.serial(block, counts[expert], blocks_each):
                token = origins[expert, row] // topk
                _copy_row(inbox, token, recv_x, expert, row)
                if rows.scales:
                    _copy_row(inbox_scales, token, recv_scales, expert, row)
            if zero_padding:
                for row in T.serial(counts[expert] + block, room, blocks_each):
                    _copy_row(None, 0, recv_x, expert, row)
                    if rows.scales:
                        _copy_row(None, 0, recv_scales, expert, row)

    return fill_experts


@compiled()
def returning_kernel(team: Team, rows: Rows) -> Any:
    local_experts, room, entries = T.dynamic("local_experts, room, entries")

    @T.prim_func
    def return_rows(
        state: State,
        slots: rows.type(entries),  # For each choice of each of a rank's tokens.
        outbox: T.Tensor((T.dynamic("blocks"), rows.part), name_of(rows.dtype)),
        x: rows.type(local_experts, room),
        origins: T.Tensor((local_experts, room), "int32"),
        counts: T.Tensor((local_experts,), "int32"),
        blocks_each: T.int32,
    ) -> None:
        with T.Kernel(local_experts, blocks_each, threads=_THREADS) as (expert, block):
            tile = T.alloc_fragment((rows.part,), name_of(rows.dtype))
            for row in T.serial(block, counts[expert] if state[AGREED] != 0 else 0, blocks_each):
                entry = origins[expert, row]
                for first in T.serial(0, rows.columns, rows.part):
                    T.copy(x[expert, row, first], tile)
                    count = T.min(rows.columns - first, rows.part)
                    team.send(
                        tile,
                        slots[entry % entries, first],
                        entry // entries,
                        outbox[expert * blocks_each + block, 0],
                        count,
                    )
            team.complete()

    return return_rows


@compiled()
def weighing_kernel(rows: Rows, index_dtype: Any, weight_dtype: Any, topk: int) -> Any:
    """Without a `weight_dtype`, every weight is 1."""
    tokens, capacity = T.dynamic("tokens, capacity")
    part = min(rows.columns, 1024)

    @T.prim_func
    def weigh_rows(
        slots: rows.type(capacity, topk),
        topk_idx: T.Tensor((tokens, topk), name_of(index_dtype)),
        weights: T.Tensor((tokens, topk), name_of(weight_dtype or "float32")),
        result: rows.type(tokens),
    ) -> None:
        with T.Kernel(tokens, T.ceildiv(rows.columns, part), threads=_THREADS) as (token, block):
            total = T.alloc_fragment((part,), "float32")
            copies = [T.alloc_fragment((part,), name_of(rows.dtype)) for _ in range(topk)]
            for choice, copy in enumerate(copies):
                T.copy(slots[token, choice, block * part], copy)
            T.clear(total)
            for choice, copy in enumerate(copies):
                if topk_idx[token, choice] >= 0:
                    weight = T.float32(weights[token, choice]) if weight_dtype else 1
                    for i in T.Parallel(part):
                        total[i] += weight * T.float32(copy[i])
            T.copy(total, result[token, block * part])

    return weigh_rows
