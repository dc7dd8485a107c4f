import pytest
import torch

import operator_cases as cases
from operator_cases import FLOATS
from tileweave import ops


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 8])
@pytest.mark.parametrize("dtype", FLOATS)
def test_attention_matches_torch(check, ranks, dtype):
    masks = [(causal, zigzag) for causal in (False, True) for zigzag in (False, True)]
    check(*(cases.attention(ranks, [(5, 7), (3, 2)], dtype, (4, 2, 32), *mask) for mask in masks))


@pytest.mark.parametrize("causal", [False, True])
def test_long_sequences_take_large_tiles(check, causal, target):
    chunks = [(270, 150)] if target == "sim" else [(700, 1100), (1300, 1300)]
    check(cases.attention(2, chunks, heads=(2, 2, 128), causal=causal, zigzag=target != "sim"), heap_bytes=1 << 26)


def test_a_chunk_may_span_tiles(check):
    check(cases.attention(2, [(70, 100), (130, 33)], heads=(2, 1, 32)))


@pytest.mark.parametrize("causal", [False, True])
def test_sequences_may_lack_queries_or_keys(check, causal):
    some = cases.attention(2, [(0, 3), (4, 0), (0, 0), (6, 1), (1, 1)], causal=causal)
    check(some, cases.attention(2, [(0, 3)], causal=causal), cases.attention(2, [(3, 0)], causal=causal))


@pytest.mark.parametrize(("dim", "dtype"), [(7, torch.float16), (80, torch.float16), (256, torch.float32)])
def test_a_head_may_have_any_dimension(check, dim, dtype):
    check(cases.attention(2, dtype=dtype, heads=(3, 1, dim)))


def test_lengths_may_be_lists_and_the_scale_may_be_given(check):
    def operator(world, q, k, v, cu_q, cu_k, causal, zigzag):
        lengths = cu_q.tolist(), cu_k.tolist()
        return ops.sequence_parallel_attention(world, q * 2, k, v, *lengths, causal, zigzag, scale=0.5 / 32**0.5)

    check(cases.attention(2)._replace(operator=operator))


def test_nans_reach_neither_other_sequences_nor_later_calls(run):
    case = cases.attention(2, [(9, 13), (3, 2)])

    def main(world):
        q, k, v, *rest = case.inputs(world)
        ops.all_gather(world, torch.full((20000,), torch.nan, dtype=q.dtype, device=world.device))
        k, v = k.clone(), v.clone()
        k[26:], v[26:] = torch.nan, torch.nan
        out = ops.sequence_parallel_attention(world, q, k, v, *rest).cpu()
        torch.testing.assert_close(out[:18], case.expected[world.rank][:18], **case.tolerance)
        assert out[18:].isnan().any()

    run(main)
