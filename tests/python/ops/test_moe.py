import pytest
import torch

import operator_cases as cases
from host_kernels import run_python
from operator_cases import EXACT, FLOATS, added
from tileweave import ops


class Job:
    """Ranks have different numbers of tokens, and the second has none."""

    def __init__(self, ranks, dtype, tokens=11, columns=24):
        self.ranks, self.experts = ranks, 3 * ranks
        counts = [0 if rank == 1 else tokens + rank for rank in range(ranks)]
        self.x = [cases.random(1, (count, columns), dtype)[0] for count in counts]
        self.chosen = [cases.choices(count, self.experts) for count in counts]
        self.weights = [cases.random(1, (count, 3), torch.float32)[0] for count in counts]
        self.masks = [cases.is_in_rank(chosen, self.experts, ranks) for chosen in self.chosen]

    def arriving(self, values, rank):
        return torch.cat([value[mask[:, rank]] for value, mask in zip(values, self.masks, strict=True)])

    def dispatch(self, world, **options):
        given = (values[world.rank].to(world.device) for values in (self.x, self.chosen, self.weights))
        return ops.moe_dispatch(world, *given, self.experts, **options)


def equal(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, **EXACT)


@pytest.mark.parametrize("ranks", [1, 3, 4])
@pytest.mark.parametrize("index_type", [torch.int64, torch.int32])
def test_the_layout_counts_tokens(run, ranks, index_type):
    job = Job(ranks, torch.float16, tokens=600)

    def main(world):
        chosen, mask = job.chosen[world.rank], job.masks[world.rank]
        layout = ops.moe_layout(world, chosen.to(world.device, index_type), job.experts)
        equal(layout.is_token_in_rank, mask)
        equal(layout.num_tokens_per_rank, mask.sum(0).int())
        equal(layout.num_tokens_per_expert, chosen[chosen >= 0].bincount(minlength=job.experts).int())

    run(main, ranks)


def test_the_layout_needs_no_other_rank(run):
    def main(world):
        if world.rank == 0:
            return ops.moe_layout(world, torch.tensor([[0, 3]], device=world.device), 4).num_tokens_per_rank.tolist()

    assert run(main) == [[1, 1], None]


@pytest.mark.parametrize(("ranks", "tokens"), [(1, 11), (2, 11), (3, 600), (4, 11), (8, 11)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_tokens_go_to_their_experts_and_come_back_added(run, ranks, tokens, dtype):
    job = Job(ranks, dtype, tokens)

    def main(world):
        rank, mask = world.rank, job.masks[world.rank]
        x, experts, weights, counts, handle = job.dispatch(world, expert_alignment=4)
        combined, combined_weights = ops.moe_combine(world, x * (rank + 1), handle, weights)

        chosen = job.arriving(job.chosen, rank)
        is_here = chosen // 3 == rank
        equal(x, job.arriving(job.x, rank))
        equal(experts, torch.where(is_here, chosen % 3, -1))
        equal(weights, torch.where(is_here, job.arriving(job.weights, rank), 0))
        assert counts == [-(-int((chosen == 3 * rank + expert).sum()) // 4) * 4 for expert in range(3)]
        equal(combined, added([job.x[rank] * (p + 1) * mask[:, p, None] for p in range(ranks)]))
        equal(combined_weights, job.weights[rank] * (job.chosen[rank] >= 0))

    run(main, ranks)


def test_a_handle_serves_again_after_other_dispatches(run):
    job, other = Job(3, torch.bfloat16), Job(3, torch.bfloat16, tokens=30)
    scales = [cases.random(1, (len(x), 7), torch.int8)[0] for x in job.x]

    def main(world):
        handle = job.dispatch(world).handle
        other.dispatch(world)
        for values in (job.x, scales):
            arrived = ops.moe_dispatch(world, values[world.rank].to(world.device), handle=handle)
            equal(arrived, job.arriving(values, world.rank))

    run(main, 3)


def test_rows_may_be_longer_than_a_tile(check):
    check(cases.moe_round_trip(2, (5, 9001)))


@pytest.mark.gpu
def test_a_captured_layout_still_checks_its_indices():
    program = """
        import torch, tileweave
        from tileweave import ops

        def main(world):
            chosen, graph = torch.zeros(4, 2, dtype=torch.int64, device=world.device), torch.cuda.CUDAGraph()
            ops.moe_layout(world, chosen, 2)
            with torch.cuda.graph(graph):
                ops.moe_layout(world, chosen, 2)
            for choice in (1, 2):
                chosen.fill_(choice)
                graph.replay()
                torch.cuda.synchronize()
                print("took", choice, flush=True)

        tileweave.distributed.run(main, 1, "cuda", 1 << 20, processes=False)
    """
    done = run_python("-c", program, check=False)
    assert done.returncode != 0 and "took 1" in done.stdout and "took 2" not in done.stdout, done.stderr
