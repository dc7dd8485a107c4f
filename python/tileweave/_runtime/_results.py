"""Allocates a call's results with the array library of its inputs, and launches.

Results are allocated here, not by the launcher, so that they are ordinary tensors: one that torch adopts through
DLPack ignores `record_stream`, and cannot be resized.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._base import _arrays, _ranks
from . import _arguments
from ._layouts import ResultLayouts
from ._signature import Parameter, Signature, torch_dtype
from ._symmetric import symmetric_result


def returned(results: Sequence[Any]) -> Any:
    """What a call returns: None, the one result, or a list of several."""
    return results[0] if len(results) == 1 else list(results) or None


def can_adopt(like: Any) -> bool:
    """Whether this array's library can import, through DLPack, the results that the launcher allocates."""
    return hasattr(like, "__array_namespace__") and not _arrays.is_numpy(like)


def adopted_by(like: Any, results: Sequence[Any]) -> list[Any]:
    return list(map(like.__array_namespace__().from_dlpack, results))


class Launch:
    """The launcher's functions `call` and `result_layouts`. Each method takes the inputs, and gives the results."""

    def __init__(self, signature: Signature, call: Callable[..., Any], layouts: Callable[..., Any]) -> None:
        self.call = call
        self._signature = signature
        self._layouts = ResultLayouts(signature, layouts)
        self._has_symmetric_results = any(result.heaps for result in signature.results)
        self._torch = _arrays.optional_torch()

    @functools.cached_property
    def _torch_dtypes(self) -> list[Any]:
        return [torch_dtype(result.storage) for result in self._signature.results]

    def with_results_like(self, like: Any, inputs: Sequence[Any]) -> list[Any]:
        """`like` is the call's first array, or None."""
        simulated = self._signature.simulated
        if _arrays.is_torch(like):
            return self.with_torch(inputs, "cpu" if simulated else like.device)
        if like is None and self._torch is not None and (simulated or self._torch.cuda.is_available()):
            return self.with_torch(inputs, "cpu" if simulated else "cuda")
        if simulated and (like is None or _arrays.is_numpy(like)):
            return self._with_numpy(inputs)
        return self._with_dlpack(inputs)

    def with_torch(self, inputs: Sequence[Any], device: Any) -> list[Any]:
        empty = self._torch.empty_strided
        results = [
            empty(shape, strides, dtype=dtype, device=device)
            for (shape, strides), dtype in zip(self._layouts.of(inputs), self._torch_dtypes, strict=False)
        ]
        if self._has_symmetric_results:
            results = _in_heap(self._signature, inputs, results)
        if self._signature.simulated and _ranks.context.world is not None:
            _ranks.context.world._engine.keep_alive(*inputs, *results)
        self.call(*inputs, *results)
        return results

    def _with_numpy(self, inputs: Sequence[Any]) -> list[Any]:
        entries = self._signature.results
        layouts = zip(entries, self._layouts.of(inputs), strict=True)
        results = [_arrays.empty_numpy(entry.storage, *layout) for entry, layout in layouts]
        self.call(*inputs, *map(_arguments.numpy_array, entries, results))
        return results

    def _with_dlpack(self, inputs: Sequence[Any]) -> list[Any]:
        """The launcher allocates the results."""
        results = self.call(*inputs)
        return [results] if len(self._signature.results) == 1 else list(results or ())


def _in_heap(signature: Signature, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The results, with a tensor in the heap for each that other ranks access."""
    passed = zip(signature.inputs, inputs, strict=True)
    beside = [value.data_ptr() for entry, value in passed if entry.heaps and hasattr(value, "data_ptr")]

    def placed(entry: Parameter, like: Any) -> Any:
        symmetric = symmetric_result(entry, like.shape, like.stride(), like.dtype, beside) if entry.heaps else None
        return like if symmetric is None else symmetric

    return list(map(placed, signature.results, results))
