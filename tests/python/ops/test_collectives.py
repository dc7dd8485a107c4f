"""Data movement is exact, and sums have the bits of a fixed order."""

import pytest
import torch

import operator_cases as cases
import tileweave
from operator_cases import COLLECTIVES, FLOATS, Case
from tileweave import ops
from tileweave.ops._workspace import Workspace

RANKS = [1, 2, 3, 4, 8]


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("make", COLLECTIVES)
def test_a_collective_matches_torch(check, make, ranks):
    check(*(make(ranks, shape, dtype) for dtype in FLOATS for shape in [(5, 24), (7, 331), (1,)]))


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("make", COLLECTIVES)
def test_a_long_message_takes_many_steps(check, make, ranks, target):
    check(make(ranks, (601 if target == "sim" else 20001, 520), torch.float32))


@pytest.mark.parametrize("make", COLLECTIVES)
def test_a_message_may_be_larger_than_the_heap(check, make):
    check(make(2, (1100, 1024), torch.float32), heap_bytes=4096)


@pytest.mark.parametrize("in_heap", [(), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("make", [cases.all_gather, cases.all_to_all, cases.sequence_to_heads, cases.heads_to_sequence])
def test_a_source_in_the_heap_is_read_in_place_and_is_free_when_the_call_ends(run, make, in_heap):
    sizes = [(300, 40), (3, 7)] if make in COLLECTIVES else [(2, 2, 70, 40), (1, 2, 3, 7)]
    turns = [make(3, size) for size in 2 * sizes]

    def main(world):
        Workspace.of(world).shares_addresses = False
        memory, results = world.allocator.tensor(1 << 17, torch.float16)[8 * world.rank :], []
        for case in turns:
            x, *rest = case.inputs(world)
            if world.rank in in_heap:
                given, x = x, memory[: x.numel()].view(x.shape)
                tileweave.distributed.copy(given.contiguous(), x)  # The simulator sees this write.
            results.append(case.operator(world, x, *rest))
        for case, result in zip(turns, results, strict=True):
            case.check(world, result)
        return Workspace.of(world).offered.nonzero().flatten().tolist()

    assert run(main, 3) == [list(in_heap)] * 3


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, torch.float64, torch.complex64])
def test_any_type_can_be_moved(check, dtype):
    check(cases.all_gather(3, (3, 5), dtype), cases.all_to_all(3, (3, 5), dtype), cases.uneven_all_to_all(3, 5, dtype))


def test_moving_keeps_the_bits_of_nans(run):
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int16)

    def main(world):
        return ops.all_gather(world, bits.view(torch.float16).to(world.device)).view(torch.int16).cpu()

    assert all(torch.equal(result, bits.repeat(2)) for result in run(main))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float64])
def test_integers_and_doubles_are_added_in_their_own_type(check, dtype):
    check(cases.all_reduce(3, dtype=dtype), cases.reduce_scatter(3, dtype=dtype))


def test_a_scalar_can_be_reduced(check):
    check(cases.all_reduce(3, (), torch.float32))


@pytest.mark.parametrize("make", COLLECTIVES)
def test_empty_tensors_give_empty_results(check, make):
    check(make(2, (0, 8)), make(2, (3, 0)), make(2))


@pytest.mark.parametrize("make", cases.ON_ANY_RANKS)
def test_inputs_may_be_strided_and_misaligned(check, make):
    def strided(x):
        return torch.stack([x, x], dim=-1)[..., 1]

    def misaligned(x):
        return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)

    def through(change):
        def operator(world, *given):
            return case.operator(world, *(change(x) if isinstance(x, torch.Tensor) else x for x in given))

        return case._replace(operator=operator)

    case = make(2)
    check(through(strided), through(misaligned))


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("knows_output", [True, False])
def test_all_to_all_takes_uneven_splits(check, ranks, knows_output):
    check(*(cases.uneven_all_to_all(ranks, 24, dtype, knows_output) for dtype in FLOATS))


def test_uneven_messages_may_need_different_numbers_of_steps(check):
    check(cases.uneven_all_to_all(3, 1024, scale=70))


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("make", [cases.sequence_to_heads, cases.heads_to_sequence])
def test_an_exchange_around_attention_matches_torch(check, make, transpose, ranks):
    check(*(make(ranks, (2, 3, 5, 8), dtype, transpose) for dtype in FLOATS))


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 2, 7, 3), (1, 3, 1, 8), (2, 0, 4, 8), (2, 4, 300, 64)])
def test_the_exchanges_around_attention_take_any_sizes(check, shape):
    makers = cases.sequence_to_heads, cases.heads_to_sequence
    check(*(make(2, shape, transpose=transpose) for make in makers for transpose in (False, True)))


def test_the_exchanges_default_to_heads_first_and_then_to_sequence_first(check):
    before, after = cases.sequence_to_heads(2, transpose=False), cases.heads_to_sequence(2, transpose=True)
    check(*(Case(case.operator, [given[:1] for given in case.arguments], case.expected) for case in (before, after)))
