"""The examples treat infinities and extreme values as torch does."""

import pytest
import torch

import tileweave

LOWEST = torch.finfo(torch.float32).min


def masked_rows(device):
    x = torch.randn(5, 256, device=device)
    x[0, :200], x[1], x[2, 7], x[3], x[4] = -torch.inf, -torch.inf, torch.inf, LOWEST, 1e12
    return x


def test_softmax(examples, device):
    x = masked_rows(device)
    torch.testing.assert_close(examples("softmax").softmax(5, 256, dtype="float32")(x), x.softmax(1), equal_nan=True)


def test_cluster_softmax(examples, device):
    x = masked_rows(device)
    kernel = examples("softmax_cluster").softmax_cluster(5, 256, blocks=2, threads=32)
    torch.testing.assert_close(kernel(x), x.softmax(1), equal_nan=True)


@pytest.mark.parametrize("hidden", [128, 256])
@pytest.mark.parametrize("name", ["attention", "attention_ping_pong", "attention_decode"])
def test_keys_whose_scores_are_minus_infinity_get_no_weight(examples, device, name, hidden):
    q, k, v = torch.randn(3, 1, 1, 256, 64, dtype=torch.float16, device=device)
    q[..., 0], k[:, :, :hidden, 0] = 1, -torch.inf
    weights = (q.float() @ k.float().mT / 8).softmax(-1).nan_to_num()
    make, expected = getattr(examples(name), name), weights @ v.float()
    if name == "attention_decode":
        out, expected = make(1, 256, 1, 1, 64)(q[:, :, 0], k.transpose(1, 2), v.transpose(1, 2)), expected[:, :, 0]
    else:
        out = make(1, 1, 256, 64, *[False] * (name == "attention"))(q, k, v)
    torch.testing.assert_close(out.float(), expected, rtol=1e-2, atol=2e-3)


def test_an_infinity_stays_in_its_own_sequence(examples, device):
    example, lengths = examples("attention_varlen"), [130, 3, 50]
    q, k, v = torch.randn(3, sum(lengths), 1, 64, dtype=torch.float16, device=device)
    k[133], v[134] = torch.inf, torch.inf
    offsets = torch.tensor([0, 130, 133, 183], dtype=torch.int32, device=device)
    out = example.attention_varlen(1, 64)(q, k, v, offsets, 130)
    torch.testing.assert_close(out[:133].float(), example.reference(q, k, v, lengths)[:133], rtol=1e-2, atol=2e-3)


def test_top_k_puts_a_nan_first_as_torch_does(examples, device):
    x = torch.full((1, 32), -torch.inf, device=device)
    x[0, 3], x[0, 20] = torch.nan, 5
    values, columns = examples("top_k").top_k(1, 32, 3)(x)
    assert columns.tolist() == [[3, 20, 0]]
    assert values[0, 0].isnan() and values[0, 1:].tolist() == [5, -torch.inf]


@pytest.mark.parametrize("length", [37, 128, 150])
def test_what_a_cache_holds_past_a_sequence_does_not_count(examples, device, length):
    module = examples("attention_paged")
    q, k, v = torch.randn(3, 1, 192, 1, 64, dtype=torch.float16, device=device)
    k[:, length:], v[:, length:] = torch.nan, torch.inf
    by_heads = (x[:, :length].float().transpose(1, 2) for x in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*by_heads, is_causal=True).transpose(1, 2)
    *cache, table = module.paged((k, v), 16)
    cache = [torch.cat([torch.full_like(pages[:1], torch.nan), pages]) for pages in cache]  # Page 0 is unused.
    table += 1

    lengths = torch.tensor([length], dtype=torch.int32, device=device)
    out = module.paged_decode(1, 192, 1, 1, 64)(q[:, length - 1], *cache, table, lengths)
    torch.testing.assert_close(out.float(), expected[:, -1], rtol=1e-2, atol=2e-3)
    out = module.paged_prefill(1, length, 1, 1, 64)(q[:, :length], *cache, table[:, : tileweave.cdiv(length, 16)])
    torch.testing.assert_close(out.float(), expected, rtol=1e-2, atol=2e-3)
