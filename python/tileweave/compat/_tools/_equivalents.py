"""The plainest kernels for carver's templates: a thread for each element of the result."""

# mypy: disable-error-code="valid-type, assignment, index"

import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import language as T

_THREADS = 128


@T.macro
def _for_each_element(result: Any, value_at: Callable[..., Any]) -> None:
    count = math.prod(result.shape)
    with T.Kernel(T.ceildiv(count, _THREADS), threads=_THREADS) as block:
        number = block * _THREADS + T.get_thread_binding()
        if number < count:
            at = T.index_to_coordinates(number, result.shape)
            result[at] = value_at(*at)


@T.macro
def _sum(shape: Sequence[int], dtype: Any, term: Callable[..., Any]) -> Any:
    total = T.alloc_var(dtype)
    for number in T.serial(math.prod(shape)):
        total += term(*T.index_to_coordinates(number, shape))
    return total


def sum_of_products(template: Any, shapes: Sequence[Any], reduced: Sequence[int], factors: Callable[..., Any]) -> Any:
    """`factors` takes both operands, the indices of the result and those of the `reduced` axes."""
    left, right = (T.Tensor(shape, template.in_dtype) for shape in shapes[:2])
    offsets, result = T.Tensor(shapes[2][-1:], template.accum_dtype), T.Tensor(shapes[2], template.out_dtype)
    wide = T.dtype(template.accum_dtype)

    def element(a: Any, b: Any, at: Sequence[Any]) -> Any:
        return _sum(reduced, wide, lambda *inner: math.prod(map(wide, factors(a, b, *at, *inner))))

    def plain(A: left, B: right, C: result) -> None:
        _for_each_element(C, lambda *at: element(A, B, at))

    def biased(A: left, B: right, Bias: offsets, C: result) -> None:
        _for_each_element(C, lambda *at: element(A, B, at) + Bias[at[-1]])

    return T.prim_func(biased if template.with_bias else plain)


def partial_sum(structure: str, shape: Sequence[int], dtype: Any, start: int = 0) -> Any:
    kept, reduced = ([n for letter, n in zip(structure, shape, strict=True) if letter == kind] for kind in "SR")
    source, result = T.Tensor(shape, dtype), T.Tensor(kept or [1], dtype)

    def merged(outer: Sequence[Any], inner: Sequence[Any]) -> list[Any]:
        indices = {"S": iter(outer), "R": iter(inner)}
        return [next(indices[letter]) for letter in structure]

    def main(A: source, C: result) -> None:
        _for_each_element(C, lambda *at: start + _sum(reduced, dtype, lambda *inner: A[merged(at, inner)]))

    return T.prim_func(main)


def attention(template: Any) -> Any:
    heads, width = template.batch_size * template.num_heads, template.head_dim
    rows, keys = template.seq_length, template.seq_kv_length
    queries, memory = (T.Tensor((heads, length, width), template.in_dtype) for length in (rows, keys))
    result = T.Tensor((heads, rows, width), template.out_dtype)

    @T.macro
    def element(q: Any, k: Any, v: Any, head: Any, row: Any, column: Any) -> Any:
        peak, weights, total = T.alloc_var("float32", -math.inf), T.alloc_var("float32"), T.alloc_var("float32")
        for key in T.serial(row + keys - rows + 1 if template.is_causal else keys):
            dot = _sum([width], "float32", lambda d: T.float32(q[head, row, d]) * k[head, key, d])  # noqa: B023
            score = dot / math.sqrt(width)
            higher = T.max(peak, score)
            decay, weight = T.exp(peak - higher), T.exp(score - higher)
            weights, total, peak = weights * decay + weight, total * decay + weight * v[head, key, column], higher
        return total / weights

    def main(Q: queries, K: memory, V: memory, Out: result) -> None:
        _for_each_element(Out, lambda *at: element(Q, K, V, *at))

    return T.prim_func(main)
