"""What holds for every operator: calls need no barriers between them, whatever the schedule, and memory is bounded."""

import functools
import itertools
import random
import time

import pytest
import torch

import operator_cases as cases
import tileweave
from operator_cases import ON_A_SQUARE, ON_ANY_RANKS, capture, check_all
from tileweave import ops
from tileweave.ops._workspace import Workspace

EVERY = [*ON_ANY_RANKS, *ON_A_SQUARE]


def ranks_for(make):
    return 4 if make in ON_A_SQUARE else 2


def heap_bytes_in_use(world):
    return sum(heap.size for heap in world._heaps)


@pytest.mark.sim
@pytest.mark.parametrize("seed", range(8))
def test_no_schedule_has_a_race(check, seed):
    mixed = [make(4) for make in EVERY]
    random.Random(seed).shuffle(mixed)
    with tileweave.simulation(seed=seed, multiprocessors=1 + seed % 4):
        check(*mixed)


@pytest.mark.sim
@pytest.mark.parametrize("seed", range(4))
def test_no_slot_is_refilled_while_a_peer_reads_it(check, seed):
    with tileweave.simulation(seed=seed, multiprocessors=1):
        check(*(make(3, (150, 520), torch.float32) for make in cases.COLLECTIVES))


@pytest.mark.sim
def test_sums_have_the_same_bits_under_every_schedule(run):
    summing = [cases.matmul_reduce_scatter(4), cases.grid_matmul(4), cases.summa_matmul(4), cases.attention(4)]
    results = []
    for seed in range(3):
        with tileweave.simulation(seed=seed):
            results.append(run(lambda world: [case.call(world) for case in summing], 4))
    torch.testing.assert_close(results[1:], results[:-1], **cases.EXACT)


@pytest.mark.parametrize("late", [0, 3])
def test_one_rank_may_be_late(run, late):
    mixed = [make(4) for make in EVERY]

    def main(world):
        inputs, results = [case.inputs(world) for case in mixed], []
        for case, given in 2 * list(zip(mixed, inputs, strict=True)):
            time.sleep(0.02 * (world.rank == late))
            results.append(case.operator(world, *given))
        for case, result in zip(2 * mixed, results, strict=True):
            case.check(world, result)

    run(main, 4)


@pytest.mark.parametrize("make", EVERY)
def test_a_hundred_calls_need_no_barrier_and_no_more_memory(run, make):
    small = {cases.attention: [(3, 2)], cases.grid_matmul: (9, 8, 8), cases.summa_matmul: (9, 8, 8)}
    small |= {cases.all_gather_matmul: (9, 8, 8), cases.matmul_reduce_scatter: (9, 8, 8)}
    sizes = [small[make]] if make in small else []
    turns = [make(ranks_for(make), *sizes) for _ in range(3)]

    def main(world):
        check_all(world, turns[:1])
        before = heap_bytes_in_use(world)
        check_all(world, list(itertools.islice(itertools.cycle(turns), 100)))
        assert heap_bytes_in_use(world) == before

    run(main, ranks_for(make))


def test_the_users_heap_is_left_alone(run):
    mixed = [make(2) for make in ON_ANY_RANKS]

    def main(world):
        everything = world.allocator.tensor(1 << 16, torch.uint8).fill_(7)
        check_all(world, mixed)
        assert (everything == 7).all()

    run(main, heap_bytes=1 << 16)


def test_the_workspace_grows_when_a_call_needs_more(run, monkeypatch):
    monkeypatch.setattr("tileweave.ops._workspace._LEAST_BYTES", 1024)
    small, large = cases.all_gather(2), cases.all_gather_matmul(2)

    def main(world):
        sizes = []
        for case in (small, large, small, large):
            check_all(world, [case])
            sizes.append(heap_bytes_in_use(world))
        assert sizes[0] < sizes[1] == sizes[2] == sizes[3]

    run(main)


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (cases.all_gather_matmul, (300, 40, 72)),
        (functools.partial(cases.all_gather_matmul, persistent=True), (300, 40, 72)),
        (cases.matmul_reduce_scatter, (300, 72, 40)),
        (cases.grid_matmul, (40, 40, 300)),
        (cases.summa_matmul, (40, 40, 300)),
        (functools.partial(cases.attention, heads=(5, 5, 32)), [(9, 13)]),
    ],
)
def test_work_that_exceeds_the_workspace_goes_in_pieces(run, make, size):
    case = make(4, size)

    def main(world):
        Workspace.of(world)._most_bytes = 50_000
        check_all(world, [case, case])
        assert Workspace.of(world)._arena.size <= 50_000

    run(main, 4)


def test_torchs_modes_make_no_difference(run):
    case = cases.summa_matmul(4)

    def main(world):
        with torch.inference_mode():
            check_all(world, [case])
        case.check(world, case.operator(world, *(x.clone().requires_grad_() for x in case.inputs(world))))

    run(main, 4)


@pytest.mark.sim
def test_operators_run_on_ampere():
    mixed = [cases.all_gather_matmul(2, (130, 140, 72)), cases.matmul_reduce_scatter(2), cases.attention(2)]
    tileweave.distributed.run(lambda world: check_all(world, mixed), 2, "sim -arch=sm_80", 1 << 24)


def test_calls_may_alternate_between_streams(run):
    first, second = cases.all_gather(2, (300, 64)), cases.all_gather_matmul(2)

    def main(world):
        inputs = first.inputs(world), second.inputs(world)
        for _ in range(3):
            with world.side_stream():
                gathered = first.operator(world, *inputs[0])
            product = second.operator(world, *inputs[1])
            world.join()
            first.check(world, gathered)
            second.check(world, product)

    run(main)


@pytest.mark.parametrize(("ranks", "nodes"), [(2, 2), (4, 2), (6, 2), (6, 3)])
def test_operators_work_across_nodes(check, ranks, nodes):
    check(*(make(ranks) for make in (EVERY if ranks == 4 else ON_ANY_RANKS)), nodes=nodes)


def test_long_messages_cross_nodes(check):
    check(*(make(4, (101, 520), torch.float32) for make in cases.COLLECTIVES), nodes=2, heap_bytes=1 << 20)


def test_ranks_may_be_processes(target):
    tileweave.distributed.run(cases.check_every_operator, 2, target, 1 << 24, processes=True)


@pytest.mark.sim
@pytest.mark.parametrize("nodes", [1, 2])
def test_every_shmem_call_may_go_through_nvshmem(nodes):
    mixed = [make(4) for make in EVERY]
    tileweave.distributed.run(lambda world: check_all(world, mixed), 4, "sim", 1 << 24, nodes=nodes, nvshmem=True)


@pytest.mark.gpu
@pytest.mark.parametrize("make", [make for make in EVERY if make is not cases.moe_round_trip])
def test_a_graph_replays_with_new_inputs(run, make):
    turns = [make(ranks_for(make)) for _ in range(3)]

    def main(world):
        inputs = turns[0].inputs(world)
        turns[0].operator(world, *inputs)
        graph, result = capture(world, lambda: turns[0].operator(world, *inputs))
        for case in 2 * turns:
            for static, new in zip(inputs, case.inputs(world), strict=True):
                if isinstance(static, torch.Tensor):
                    static.copy_(new)
            graph.replay()
            case.check(world, result)
            case.check(world, case.call(world))
        world.barrier()

    run(main, ranks_for(make))


@pytest.mark.gpu
def test_a_graph_takes_a_moe_handle_and_a_call_that_is_new(run):
    chosen, new = cases.choices(9, 4), cases.all_reduce(2, (3, 8))

    def main(world):
        x, (y,) = torch.ones(9, 8, device=world.device), new.inputs(world)
        handle = ops.moe_dispatch(world, x, chosen.to(world.device), num_experts=4).handle

        def work():
            return ops.moe_combine(world, ops.moe_dispatch(world, x, handle=handle), handle), ops.all_reduce(world, y)

        graph, (combined, total) = capture(world, work)
        x.fill_(2)
        graph.replay()
        assert torch.equal(combined[:, 0].cpu(), 2.0 * cases.is_in_rank(chosen, 4, 2).sum(1))
        new.check(world, total)
        world.barrier()

    run(main)
