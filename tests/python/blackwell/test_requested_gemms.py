"""A gemm whose A is in registers goes to an issuer of its own, which starts it when the threads ask."""

import importlib
from pathlib import Path

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import Gemm, assert_same, remarks, uses, whole_numbers
from generated.test_round_trip import check_round_trips

pytestmark = pytest.mark.filterwarnings("error:possible race")

ON_REQUEST = "from the issuer, with A in tensor memory"
TAKEN_LATE = "its sums are taken one iteration late"
BLOCKS = 6


@pytest.fixture
def attention(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return importlib.import_module("attention")


@pytest.mark.parametrize("causal", [False, True])
def test_both_gemms_of_attention_run_under_its_softmax(attention, causal):
    function = attention.attention.get_tir(4, 16, 4096, 128, causal)
    kernel = tileweave.compile(function, -1, target="cuda -arch=sm_100")
    text = remarks(kernel)
    for claim in (ON_REQUEST, "into 2 slots of tensor memory", TAKEN_LATE):
        assert claim in text
    assert "first thread" not in text and ("run in pairs" in text) != causal
    assert not uses(kernel, "mma.sync") and " 0 bytes spill stores" in kernel._compiler_log
    check_round_trips(function, target="sim -arch=sm_100")


def test_attention_is_right_in_pairs(attention, target_for, device):
    kernel = tileweave.compile(attention.attention.get_tir(1, 2, 500, 128, False), -1, target=target_for("sm_100"))
    assert uses(kernel, "tcgen05.mma.cta_group::2")
    q, k, v = torch.randn(3, 1, 2, 500, 128, dtype=torch.float16, device=device)
    with tileweave.simulation(multiprocessors=2):
        out = kernel(q, k, v)
    torch.testing.assert_close(out.float(), attention.reference(q, k, v, False), rtol=1e-2, atol=2e-3)


@pytest.mark.usefixtures("attention")
def test_causal_attention_pairs_the_heads_of_a_group(target_for, device):
    example = importlib.import_module("attention_gqa")
    large = tileweave.compile(example.attention_gqa.get_tir(2, 8192, 32, 8, 128), -1, target="cuda -arch=sm_100")
    assert "run in pairs" in remarks(large) and "a long tile and a short one" in remarks(large)
    assert " 0 bytes spill stores" in large._compiler_log
    kernel = tileweave.compile(example.attention_gqa.get_tir(1, 300, 4, 2, 128), -1, target=target_for("sm_100"))
    assert uses(kernel, "tcgen05.mma.cta_group::2")
    q = torch.randn(1, 300, 4, 128, dtype=torch.float16, device=device)
    k, v = torch.randn(2, 1, 300, 2, 128, dtype=torch.float16, device=device)
    with tileweave.simulation(multiprocessors=2):
        out = kernel(q, k, v)
    torch.testing.assert_close(out.float(), example.reference(q, k, v), rtol=1e-2, atol=2e-3)


def chain(side, stages, every=1, rescales=True, rounds=(0,), shares=False):
    """Attention's loop on whole numbers. Only one iteration in `every` has the second gemm."""

    @T.prim_func
    def main(
        Q: T.Tensor((BLOCKS * side, 32), "float16"),
        K: T.Tensor((6 * side, 32), "float16"),
        V: T.Tensor((6 * side, side), "float16"),
        steps: T.int32,
        Out: T.Tensor((BLOCKS * side, side), "float32"),
    ):
        with T.Kernel(BLOCKS, threads=2 * side) as block:
            q, k = T.alloc_shared((side, 32), "float16"), T.alloc_shared((side, 32), "float16")
            v = T.alloc_shared((side, side), "float16")
            scores, total = T.alloc_fragment((side, side), "float32"), T.alloc_fragment((side, side), "float32")
            weights = T.alloc_fragment((side, side), "float16")
            T.copy(Q[block * side, 0], q)
            T.clear(total)
            for step in T.Pipelined(steps, num_stages=stages):
                T.copy(K[step * side, 0], k)
                T.copy(V[step * side, 0], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                if shares:
                    T.gemm(v, v, scores)
                for _ in rounds:
                    for i, j in T.Parallel(side, side):
                        weights[i, j] = T.max(T.min(scores[i, j], 2), -2)
                    if rescales:
                        for i, j in T.Parallel(side, side):
                            total[i, j] *= 2
                    if step % every == 0:
                        T.gemm(weights, v, total)
            T.copy(total, Out[block * side, 0])

    def reference(q, k, v, steps):
        total = torch.zeros(BLOCKS * side, side, dtype=torch.float64, device=q.device)
        for step in range(steps):
            keys, values = (each[step * side : (step + 1) * side].double() for each in (k, v))
            scores = q.double() @ keys.T + shares * (values @ values).repeat(BLOCKS, 1)
            for _ in rounds:
                total = total * (1 + rescales) + (step % every == 0) * scores.clamp(-2, 2) @ values
        return total

    return main, reference


@pytest.mark.parametrize(("side", "stages"), [(64, 1), (64, 3), (128, 2)])
@pytest.mark.parametrize(
    ("options", "claim"),
    [
        ({}, TAKEN_LATE),
        ({"every": 2}, ON_REQUEST),
        ({"rounds": (0, 1)}, ON_REQUEST),
        ({"rounds": range(2)}, ON_REQUEST),
        ({"rescales": False}, "hand its A to the issuer through 2 slots"),
        ({"rescales": False, "every": 3, "rounds": (0, 1)}, ON_REQUEST),
        ({"shares": True}, "the first thread issues it, since other gemms use its operands too"),
    ],
)
def test_a_chain_of_gemms_is_exact_for_any_number_of_steps(side, stages, options, claim, target_for, device):
    function, reference = chain(side, stages, **options)
    kernel = tileweave.compile(function, -1, target=target_for("sm_100"))
    assert claim in remarks(kernel)
    assert uses(kernel, "tcgen05.mma.cta_group::2") == (side == 128 and "shares" not in options)
    q, k = whole_numbers(BLOCKS * side, 32, device=device), whole_numbers(6 * side, 32, device=device).flip(0)
    v = whole_numbers(6 * side, side, device=device)
    for steps in (0, 1, 2, 6):
        with tileweave.simulation(seed=steps, multiprocessors=2):
            assert_same(kernel(q, k, v, steps), reference(q, k, v, steps))


def test_a_gemm_alone_needs_one_issuer(target_for, device):
    case = Gemm(size=(128, 128, 256), in_registers="a")
    kernel = tileweave.compile(case.function(), -1, target=target_for("sm_100"))
    assert ON_REQUEST in remarks(kernel) and "through 2 slots" in remarks(kernel)
    case.run(kernel, device)


@pytest.mark.parametrize("steps", [range(16), tuple(range(16))], ids=["loop", "unrolled"])
def test_no_wait_overtakes_the_releases_that_its_load_needs(steps, target_for, device):
    @T.prim_func
    def main(X: T.Tensor((512, 64), "float16"), n: T.int32, Out: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            bias, k, v = [T.alloc_shared((64, 64), "float16") for _ in range(3)]
            scores, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            weights = T.alloc_fragment((64, 64), "float16")
            T.clear(total)
            for step in T.Pipelined(n, num_stages=2):
                for part in steps:
                    T.copy(X[part % 8 * 64, 0], bias)
                    for i, j in T.Parallel(64, 64):
                        total[i, j] += bias[i, j]
                T.copy(X[step * 64, 0], k)
                T.gemm(k, k, scores, clear_accum=True)
                T.copy(scores, weights)
                T.copy(X[0, 0], v)
                T.gemm(weights, v, total)
            T.copy(total, Out)

    x = whole_numbers(512, 64, device=device)
    tiles = x.double().view(8, 64, 64)
    kernel = tileweave.compile(main, -1, target=target_for("sm_100"))
    assert ON_REQUEST in remarks(kernel)
    assert_same(kernel(x, 4), 8 * tiles.sum(0) + (tiles[:4] @ tiles[:4] @ tiles[0]).sum(0))
