"""Calls a launcher through tvm-ffi, and allocates results with the library that the inputs come from.

Results are allocated here, not by the launcher, so that they are ordinary tensors: one that torch adopts through
DLPack ignores `record_stream`, and cannot be resized.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from . import _arrays, _core, _ranks, _simulation
from ._addresses import following_addresses
from ._errors import InternalError, SimulationError
from ._layouts import ResultLayouts
from ._signature import Signature
from ._traceable import enrol


@functools.cache
def ffi() -> Any:
    """tvm_ffi, which imports torch and so waits for the first call."""
    import tvm_ffi

    tvm_ffi.register_error("tileweave.SimulationError", SimulationError)
    tvm_ffi.register_error("tileweave.InternalError", InternalError)
    return tvm_ffi


class Caller:
    """`connect` gives the launcher's functions `call` and `result_layouts`. It is asked at the first call."""

    def __init__(self, signature: Signature, connect: Callable[[], Iterable[Callable[..., Any]]]) -> None:
        self.signature = signature
        self.token = enrol(self)
        self.follows_addresses = False  # Whether the kernel makes tensors from addresses that it is given.
        self.intercept: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None  # Wraps the launcher's `call`.
        self.variant_for_rank: Callable[[], Caller | None] | None = None  # Gives one to launch instead of this.
        self._connect = connect
        self._has_symmetric_results = any(result.heaps for result in signature.results)
        self._launch: Any = None
        self._input_count = len(signature.inputs)
        self._anchor = next((i for i, entry in enumerate(signature.inputs) if entry.is_required_tensor), None)

    @classmethod
    def of_artifact(cls, artifact: _core.Artifact, simulated: bool, general: Callable[[], _core.Artifact]) -> Caller:
        def connect() -> Iterable[Callable[..., Any]]:
            if simulated:
                _simulation.current()  # Reads the environment's settings.
            adopt = ffi().Function.__from_extern_c__(_core.adopt_function_address())
            return map(adopt, _core.entry_points(artifact, simulated, general))

        return cls(Signature(_core.signature(artifact, simulated)), connect)

    def _prepare(self) -> None:
        self._torch = _arrays.optional_torch()
        launch, layouts = self._connect()
        self._layouts = ResultLayouts(self.signature, layouts)
        if self.variant_for_rank is not None:
            launch = _or_variant(launch, self.variant_for_rank)
        if self.follows_addresses and self.signature.simulated:
            launch = following_addresses(launch, self.signature)
        if self.intercept is not None:
            launch = self.intercept(launch)
        self._launch = launch
        if self._anchor is not None and not self.signature.results and not self.signature.simulated:
            vars(self)["quickest"] = launch

    def quickest(self, *args: Any) -> Any:
        """What `call` does, with as little Python as the signature allows: for a kernel without results, none."""
        if self._launch is None or self._torch is None or self._anchor is None or len(args) != self._input_count:
            return self.call(*args)
        like = args[self._anchor]
        if not isinstance(like, self._torch.Tensor) or self.signature.simulated:
            return self.call(*args)
        return self._fill_torch_results(args, like.device)

    def call(self, *args: Any, stream: Any = None) -> Any:
        if len(args) != self._input_count:
            names = ", ".join(entry.name for entry in self.signature.inputs)
            noun = "argument" if self._input_count == 1 else "arguments"
            raise ValueError(f"{self.signature.name} takes {self._input_count} {noun} ({names}), but got {len(args)}")
        if self._launch is None:
            self._prepare()
        like = next((arg for arg in args if hasattr(arg, "__dlpack__")), None)
        inputs = self._exportable(args)
        if self._torch is not None and (like is None or isinstance(like, self._torch.Tensor)):
            return self._call_on_torch_stream(inputs, like, stream)
        if self.signature.simulated and (like is None or _arrays.is_numpy(like)):
            return self._call_with_numpy(inputs)
        return self._call_with_dlpack(inputs, like, stream)

    def _exportable(self, args: Sequence[Any]) -> list[Any]:
        for entry, arg in zip(self.signature.inputs, args, strict=True):
            if entry.written and _arrays.is_numpy(arg) and not arg.flags.writeable:
                raise RuntimeError(f"{self.signature.name}: `{entry.name}` must be writeable, but is read-only")
        return [_arrays.exportable(arg) if _arrays.is_numpy(arg) else arg for arg in args]

    @functools.cached_property
    def _torch_dtypes(self) -> list[Any]:
        return [_arrays.torch_dtype(result.storage) for result in self.signature.results]

    def _fill_torch_results(self, inputs: Sequence[Any], device: Any) -> Any:
        empty = self._torch.empty_strided
        results = [
            empty(shape, strides, dtype=dtype, device=device)
            for (shape, strides), dtype in zip(self._layouts.of(inputs), self._torch_dtypes, strict=False)
        ]
        if self._has_symmetric_results:
            results = [
                self._in_heap(entry.heaps, like) for entry, like in zip(self.signature.results, results, strict=True)
            ]
        if self.signature.simulated and _ranks.context.world is not None:
            _ranks.context.world._engine.keep_alive(*inputs, *results)
        self._launch(*inputs, *results)
        return _returned(results)

    @staticmethod
    def _in_heap(heaps: int, like: Any) -> Any:
        symmetric = _ranks.symmetric_result(heaps, like.shape, like.stride(), like.dtype) if heaps else None
        return like if symmetric is None else symmetric

    def _call_on_torch_stream(self, inputs: Sequence[Any], like: Any, stream: Any) -> Any:
        if self.signature.simulated:
            return self._fill_torch_results(inputs, "cpu")
        cuda = self._torch.cuda
        if like is None and not cuda.is_available():
            return self._call_with_dlpack(inputs, like, stream)
        if like is not None and not like.is_cuda:
            return self._fill_torch_results(inputs, like.device)  # The launcher words the error.
        device = self._torch.device("cuda", cuda.current_device()) if like is None else like.device
        if stream is None:
            stream = cuda.current_stream(device)
        elif not isinstance(stream, cuda.Stream):
            handle = _stream_handle(stream)
            stream = cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)
        with cuda.stream(stream), _on_stream(device.index, stream):
            return self._fill_torch_results(inputs, device)

    def _call_with_numpy(self, inputs: Sequence[Any]) -> Any:
        layouts = zip(self.signature.results, self._layouts.of(inputs), strict=True)
        results = [_arrays.empty_numpy(result.storage, *layout) for result, layout in layouts]
        self._launch(*inputs, *map(_arrays.exportable, results))
        return _returned(results)

    def _call_with_dlpack(self, inputs: Sequence[Any], like: Any, stream: Any) -> Any:
        """The launcher allocates the results, and the inputs' library adopts them if it says how."""
        with _on_stream(0 if like is None else like.__dlpack_device__()[1], stream):
            returned = self._launch(*inputs)
        count = len(self.signature.results)
        results = [returned] if count == 1 else list(returned or ())
        if hasattr(like, "__array_namespace__"):
            results = [like.__array_namespace__().from_dlpack(result) for result in results]
        return _returned(results)


def _or_variant(launch: Callable[..., Any], variant_for_rank: Callable[[], Caller | None]) -> Callable[..., Any]:
    def launch_for_rank(*args: Any) -> Any:
        variant = variant_for_rank()
        if variant is None:
            return launch(*args)
        if variant._launch is None:
            variant._prepare()
        return variant._launch(*args)

    return launch_for_rank


def _returned(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else results or None


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise TypeError(f"stream must be a CUDA stream or its handle, but is {type(stream).__name__}")
    return handle


@contextlib.contextmanager
def _on_stream(device_index: int, stream: Any) -> Iterator[None]:
    if stream is None:
        yield
        return
    with ffi().use_raw_stream(ffi().device("cuda", device_index), _stream_handle(stream)):
        yield
