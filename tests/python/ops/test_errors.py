"""A bad call raises on every rank, with the numbers, and leaves the world fit for the next."""

import re

import pytest
import torch
from torch.autograd import forward_ad

import operator_cases as cases
from tileweave import ops
from tileweave.distributed import RankError


def ones(world, *shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype, device=world.device)


def attention(world, cu_q=(0, 4), cu_k=(0, 12), heads=(4, 2), zigzag=False, on_device=True):
    q, k = ones(world, 4, heads[0], 32), ones(world, 4, heads[1], 32)
    offsets = [torch.tensor(cu, device=world.device) if on_device else cu for cu in (cu_q, cu_k)]
    return ops.sequence_parallel_attention(world, q, k, k, *offsets, zigzag=zigzag)


def dispatch(world, experts=6, choice=0, tokens=4):
    chosen = torch.full((4, 2), choice, device=world.device)
    return ops.moe_dispatch(world, ones(world, tokens, 8), chosen, num_experts=experts)


@pytest.fixture
def complaints(run):
    """What each of three ranks raises, by the time it has synchronised."""
    afterwards = cases.all_reduce(3)

    def complaints(call):
        def main(world):
            with pytest.raises((ValueError, TypeError, MemoryError)) as caught:
                call(world)
                world.synchronize()
            afterwards.check(world, afterwards.call(world))
            return str(caught.value)

        return run(main, 3, heap_bytes=1 << 20)

    return complaints


WRONG_EVERYWHERE = [
    (lambda w: ops.reduce_scatter(w, ones(w, 7, 8)), "3 ranks do not divide the 7 rows"),
    (lambda w: ops.all_to_all(w, ones(w, 7, 8)), "3 ranks do not divide the 7 rows"),
    (lambda w: ops.all_to_all(w, ones(w, 7, 8), [1, 2, 3]), "add up to 6, but `x` has 7 rows"),
    (lambda w: ops.all_to_all(w, ones(w, 7, 8), [8, -1, 0]), "must be 3 counts"),
    (lambda w: ops.all_gather(w, ones(w)), "is a scalar"),
    (lambda w: ops.all_gather(w, [1]), "must be a torch tensor, but is a list"),
    (lambda w: ops.all_gather(w, torch.ones(2, device="meta")), "is on meta"),
    (lambda w: ops.all_reduce(w, ones(w, 4, dtype=torch.bool)), "but is bool"),
    (lambda w: ops.all_gather_matmul(w, ones(w, 4, 8), ones(w, 9, 4)), "K is 8 in `a` (4, 8), but 9 in `b` (9, 4)"),
    (lambda w: ops.all_gather_matmul(w, ones(w, 4, 8), ones(w, 8, 4).float()), "`b` must be float16, but is float32"),
    (lambda w: ops.all_gather_matmul(w, ones(w, 1, 1 << 20), ones(w, 1 << 20, 1)), "needs 6291456 bytes for one row"),
    (lambda w: ops.matmul_reduce_scatter(w, ones(w, 7, 8), ones(w, 8, 8)), "3 ranks do not divide the 7 rows of `a`"),
    (lambda w: ops.cannon_matmul(w, ones(w, 8, 8), ones(w, 8, 8)), "square, such as 4, 9 or 16, but are 3"),
    (lambda w: ops.summa_matmul(w, ones(w, 8, 8), ones(w, 8, 8)), "square, such as 4, 9 or 16, but are 3"),
    (lambda w: ops.sequence_to_heads(w, ones(w, 1, 4, 3, 8)), "3 ranks do not divide the 4 heads"),
    (lambda w: ops.sequence_to_heads(w, ones(w, 3, 3, 8)), "[B, H, S / R, D], but has shape (3, 3, 8)"),
    (lambda w: ops.heads_to_sequence(w, ones(w, 1, 3, 5, 8)), "3 ranks do not divide the 5 positions"),
    (lambda w: attention(w, heads=(4, 3)), "3 key heads do not divide 4 query heads"),
    (lambda w: attention(w, (0, 2, 4), (0, 5, 12)), "sequence 0 5 rows, which are not 3 equal chunks"),
    (lambda w: attention(w, (0, 2, 4), (0, 5, 12), on_device=False), "sequence 0 5 rows, which are not 3 equal chunks"),
    (lambda w: attention(w, (0, 1, 4), (0, 6, 12), zigzag=True), "sequence 0 1 rows, which are not 2 equal chunks"),
    (lambda w: attention(w, (0, 6, 4), (0, 6, 12)), "sequence 1 -2 rows"),
    (lambda w: attention(w, cu_k=(0, 3)), "runs from 0 to 3, not from 0 to all 3 ranks' 12 rows"),
    (lambda w: attention(w, cu_q=(0, 2, 4)), "`cu_seqlens_q` has 3 entries, and `cu_seqlens_k` 2"),
    (lambda w: dispatch(w, experts=4), "3 ranks do not divide the 4 experts"),
    (lambda w: dispatch(w, experts=0), "must be positive, but is 0"),
    (lambda w: dispatch(w, choice=6), "holds 6, which is neither -1 nor one of 6 experts"),
    (lambda w: dispatch(w, tokens=5), "`x` has 5 rows for the 4 tokens"),
    (lambda w: ops.moe_layout(w, torch.full((4, 2), -2, device=w.device), 6), "holds -2"),
    (lambda w: ops.moe_combine(w, ones(w, 5, 8), dispatch(w).handle), "`x` has 5 rows for the"),
]


@pytest.mark.parametrize(("call", "words"), WRONG_EVERYWHERE, ids=[words for _, words in WRONG_EVERYWHERE])
def test_a_call_that_cannot_work_says_why(complaints, call, words):
    for complaint in complaints(call):
        assert words in complaint


DIFFERENT = [
    (lambda w: ops.all_gather(w, ones(w, 4 + w.rank, 8)), ["rank 0: all_gather(x=float16 (4, 8))", "(6, 8)"]),
    (lambda w: ops.all_gather(w, ones(w, w.rank, 8)), ["(0, 8)", "(1, 8)"]),
    (lambda w: ops.all_gather(w, ones(w, *[(4, 8), (8, 4)][w.rank % 2])), ["rank 0 and rank 2: ", "(8, 4)"]),
    (lambda w: ops.all_reduce(w, ones(w, 4, dtype=cases.FLOATS[w.rank])), ["bfloat16 (4,)", "float32 (4,)"]),
    (lambda w: (ops.all_reduce if w.rank else ops.all_gather)(w, ones(w, 4)), ["all_reduce(", "all_gather("]),
    (lambda w: ops.reduce_scatter(w, ones(w, 7 if w.rank else 6)), ["3 ranks do not divide the 7 rows"]),
    (lambda w: ops.all_to_all(w, ones(w, 3), [1, 1, 1], [1, 1, 1 + w.rank]), ["expects [1, 1, 3]"]),
    (lambda w: ops.all_gather_matmul(w, ones(w, 4 + w.rank, 8), ones(w, 8, 8)), ["(4, 8)", "(5, 8)"]),
    (lambda w: ops.matmul_reduce_scatter(w, ones(w, 3, 8), ones(w, 8, 8 << w.rank)), ["(8, 16)", "(8, 32)"]),
    (lambda w: ops.sequence_to_heads(w, ones(w, 1, 3, 2 + w.rank, 8)), ["(1, 3, 2, 8)", "(1, 3, 4, 8)"]),
    (lambda w: attention(w, (0, 1 + w.rank, 4), (0, 6, 12)), ["lengths 1 6 3 6", "lengths 3 6 1 6"]),
    (lambda w: dispatch(w, experts=3 + 3 * w.rank), ["num_experts=3", "num_experts=9"]),
    (lambda w: dispatch(w, choice=9 if w.rank == 1 else 0), ["holds 9"]),
]


@pytest.mark.parametrize(("call", "words"), DIFFERENT, ids=[words[-1] for _, words in DIFFERENT])
def test_ranks_that_differ_are_all_told_how(complaints, call, words):
    for complaint in complaints(call):
        assert [word for word in words if word not in complaint] == []


@pytest.mark.parametrize("make", [cases.all_gather, cases.all_reduce, cases.all_gather_matmul, cases.attention])
def test_a_difference_shows_although_each_rank_has_made_its_call_before(complaints, make):
    both = make(3), make(3, dtype=torch.bfloat16)

    def call(world):
        cases.check_all(world, both)
        both[world.rank % 2].call(world)

    for complaint in complaints(call):
        assert re.search(r"rank 0 and rank 2: .*=float16.*\n  rank 1: .*=bfloat16", complaint)


def test_a_difference_that_nobody_catches_fails_the_run(run):
    with pytest.raises(RankError, match=r"\(4,\)\)\n.*\(5,\)"):
        run(lambda world: ops.all_gather(world, ones(world, 4 + world.rank)))


def test_the_world_comes_first_and_must_be_open(run):
    with pytest.raises(TypeError, match="takes the world first, not a Tensor"):
        ops.all_gather(torch.ones(2), None)
    (closed,) = run(lambda world: world, 1)
    with pytest.raises(RuntimeError, match="has been closed"):
        ops.all_gather(closed, torch.ones(2))


DIFFERENTIATED = [
    ("all_reduce", lambda w, x: ops.all_reduce(w, x)),
    ("all_gather_matmul", lambda w, x: ops.all_gather_matmul(w, x.detach(), b=x)),
    ("moe_dispatch", lambda w, x: ops.moe_dispatch(w, x, x.new_zeros(8, 1).long(), num_experts=1).recv_x),
]


@pytest.mark.parametrize(("name", "call"), DIFFERENTIATED, ids=[name for name, _ in DIFFERENTIATED])
def test_a_forward_derivative_is_refused_and_never_dropped(run, name, call):
    def main(world):
        x = ones(world, 8, 8)
        with pytest.raises(RuntimeError, match=f"`{name}` has no forward derivative"), forward_ad.dual_level():
            call(world, forward_ad.make_dual(x, x))

    run(main, 1)
