"""The options of the products, the short and the fused reductions, and the low-latency mixture of experts."""

import pytest
import torch

import differentiable_cases as cases
import operator_cases
import tileweave
from operator_cases import capture, choices, random
from tileweave import ops

HALF, FP8 = torch.float16, torch.float8_e4m3fn
each_product = pytest.mark.parametrize("function", cases.PRODUCTS, ids=lambda function: function.__name__)


@pytest.fixture
def infer(run):
    """Checks the results of differentiable cases without autograd, so that kernels apply their activations."""

    def infer(*every, **options):
        expected = [case.expected() for case in every]

        @torch.no_grad()
        def main(world):
            results = [case.operator(world, *case.own_inputs(world)) for case in every]
            for case, result, wanted in zip(every, results, expected, strict=True):
                case.assert_close(result, wanted[world.rank][0])
            return [result.dtype for result in results]

        return run(main, len(expected[0]), **options)[0]

    return infer


@each_product
def test_a_product_takes_batch_axes_a_bias_an_activation_and_an_output_type(infer, function):
    every = [cases.product(4, function, (4, 2, 3), dtype=HALF, activation="gelu", out_dtype=torch.float32)]
    every.append(cases.product(4, function, K=0, dtype=HALF, activation="relu"))
    assert infer(*every) == [torch.float32, HALF]


@pytest.mark.parametrize("activation", cases.ACTIVATIONS)
def test_each_activation_is_torchs(infer, activation):
    infer(cases.product(2, ops.all_gather_matmul, activation=activation))


@each_product
@pytest.mark.parametrize(
    "scales", [((1, 1), (1, 1)), ((24, 1), (1, 144)), ((24, 3), (3, 2))], ids=["tensor", "row", "block"]
)
def test_fp8_with_scales(infer, function, scales):
    assert infer(cases.product(4, function, N=144, K=272, dtype=FP8, scales=scales)) == [torch.bfloat16]


@pytest.mark.parametrize("function", [ops.all_gather_matmul, ops.matmul_reduce_scatter, ops.summa_matmul])
def test_fp8_in_large_tiles_with_gradients(differentiate, function):
    with tileweave.simulation(multiprocessors=1):
        differentiate(
            cases.product(4 if function in cases.ON_A_GRID else 2, function, (260,), 144, 256, FP8, ((3, 2), (2, 2)))
        )


@pytest.mark.parametrize("nodes", [1, 2])
def test_matmul_all_reduce_takes_any_number_of_rows(infer, nodes):
    shapes = [(1, 40), (1, 7), (3, 1000), (261, 520)]
    infer(*(cases.product(2, ops.matmul_all_reduce, (rows,), N, activation="relu") for rows, N in shapes), nodes=nodes)


@pytest.mark.parametrize("op", ["max", "min"])
@pytest.mark.parametrize(
    ("dtype", "length"), [(HALF, 64), (torch.float32, 99_000), (torch.int64, 10), (torch.int32, 10)]
)
def test_extremes_are_exact_and_keep_a_nan(run, op, dtype, length):
    xs = random(3, (3, length), dtype)
    if dtype.is_floating_point:
        xs[1][:, 0] = torch.nan
    expected = getattr(torch.stack(xs), f"a{op}")(0)

    def main(world):
        x = xs[world.rank].to(world.device)
        results = ops.all_reduce(world, x, op).cpu(), ops.reduce_scatter(world, x, op)[0].cpu()
        torch.testing.assert_close(results, (expected, expected[world.rank]), rtol=0, atol=0, equal_nan=True)

    run(main, 3)


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_fused_norm_for_each_algorithm(infer, nodes):
    shapes = [(1, 4096), (2, 37), (90, 1536), (0, 8)]
    infer(*(cases.all_reduce_rms_norm(4, shape, HALF) for shape in shapes), nodes=nodes)


@pytest.mark.parametrize("nodes", [1, 2])
def test_low_latency_rows_of_any_length(infer, nodes):
    infer(*(cases.low_latency(4, columns, HALF) for columns in (7, 1024, 8200)), nodes=nodes)


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_tokens_arrive_in_order_as_fp8_with_scales(run, is_quantized, nodes):
    xs, chosen = random(2, (9, 256), torch.bfloat16, 300), [choices(9, 4) for _ in range(2)]

    def main(world):
        x, topk_idx = xs[world.rank].to(world.device), chosen[world.rank].to(world.device)
        options = {"scales": torch.full((9, 2), 8.0, device=world.device)} if is_quantized else {"fp8": True}
        given = (x / 8).to(FP8) if is_quantized else x
        recv_x, scales, counts, _ = ops.low_latency_dispatch(
            world, given, topk_idx, 4, 10, zero_padding=True, **options
        )
        assert recv_x.dtype == FP8 and recv_x.shape == (2, 20, 256)
        for expert, rows in enumerate((recv_x.float() * scales.repeat_interleave(128, 2)).cpu()):
            wanted = torch.cat(xs)[(torch.cat(chosen) == 2 * world.rank + expert).any(1)].float()
            assert counts[expert] == len(wanted) and not rows[len(wanted) :].any()
            torch.testing.assert_close(rows[: len(wanted)], wanted, rtol=0.07, atol=0.02)

    run(main, nodes=nodes)


@pytest.mark.parametrize(
    ("choice", "tokens", "error", "words"),
    [
        (3, 4, ops.CapacityError, "7 tokens chose expert 3, which has room for 6"),
        (0, 5, ValueError, "5 tokens, but the capacity is 4"),
        (4, 1, ValueError, "holds 4, which is neither -1 nor an expert"),
    ],
)
def test_no_token_is_dropped_in_silence(run, choice, tokens, error, words):
    def main(world):
        topk_idx = torch.full(((tokens, 3)[world.rank], 1), (choice, 3)[world.rank], device=world.device)
        with pytest.raises(error, match=words):
            ops.low_latency_dispatch(world, topk_idx.float(), topk_idx, 4, 4, expert_capacity=6)
            world.synchronize()
        return ops.all_reduce(world, torch.ones(1, device=world.device)).item()

    assert run(main) == [2, 2]


@pytest.mark.gpu
def test_a_graph_of_the_low_latency_pair_takes_new_routes(run):
    turns = [cases.low_latency(2) for _ in range(3)]
    expected = [case.expected() for case in turns]

    @torch.no_grad()
    def main(world):
        inputs = turns[0].own_inputs(world)
        turns[0].operator(world, *inputs)
        graph, result = capture(world, lambda: turns[0].operator(world, *inputs))
        for case, wanted in zip(turns, expected, strict=True):
            for static, new in zip(inputs, case.own_inputs(world), strict=True):
                static.copy_(new)
            graph.replay()
            case.assert_close(result, wanted[world.rank][0])
        world.barrier()

    run(main)


def test_tokens_in_the_heap_are_read_in_place(run):
    case = operator_cases.moe_round_trip(3)

    def main(world):
        x, topk_idx = case.inputs(world)
        tokens, outputs = (world.allocator.tensor((27, 24), HALF) for _ in range(2))
        source = x if world.rank == 2 else tokens[: len(x)].copy_(x)
        arrived = ops.moe_dispatch(world, source, topk_idx, num_experts=9)
        results = arrived.recv_x * (world.rank + 1)
        results = results if world.rank == 2 else outputs[: len(results)].copy_(results)
        case.check(world, ops.moe_combine(world, results, arrived.handle))

    run(main, 3)


@pytest.mark.sim
@pytest.mark.parametrize("seed", range(4))
def test_short_sums_have_no_race_among_other_calls_and_mismatches(run, seed):
    short, other = operator_cases.all_reduce(3, (3, 500)), operator_cases.all_gather(3)

    def main(world):
        for _ in range(2):
            operator_cases.check_all(world, [short, short, other, short])
            with pytest.raises(ops.MismatchError):
                (short if world.rank else other).call(world)

    with tileweave.simulation(seed=seed, multiprocessors=1 + seed):
        run(main, 3)
