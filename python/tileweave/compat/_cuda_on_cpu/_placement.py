"""Which tensors stand for ones on the GPU, so that transfers copy as real ones do.

A storage is marked when it is made on "cuda" or by tileweave, moved there, or computed from a marked one.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors

from ..._base._device import torch_device
from ...distributed import _host_order

_MARK = "_is_on_simulated_gpu"
_FACTORIES = """arange empty empty_like empty_strided eye from_dlpack full full_like linspace logspace normal ones
    ones_like rand rand_like randint randint_like randn randn_like randperm scalar_tensor tensor tril_indices
    triu_indices zeros zeros_like""".split()  # noqa: SIM905
_METHODS = ("new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros")

_GPU = torch_device(simulated=True)  # It equals the CPU, and is told from that by its identity.
_READ_DEVICE = torch.Tensor.device.__get__
# These read their operands, although they make no new tensor.
_READERS = {"__array__", "__bool__", "__index__", "__int__", "copy_", "equal", "is_nonzero", "item", "numpy", "tolist"}
_WRITING_OPERATORS = {"__setitem__", "__iadd__", "__isub__", "__iand__", "__ior__", "__ixor__"}


def install() -> None:
    _device_constructors()  # It caches the set of factories, which must be the originals.
    for owner, names in ((torch, _FACTORIES), (torch.Tensor, _METHODS)):
        for name in names:
            setattr(owner, name, _making(getattr(owner, name)))
    torch.as_tensor, torch.asarray = _converting(torch.as_tensor), _converting(torch.asarray)
    torch.Tensor.to = _moving(torch.Tensor.to)
    torch.Tensor.type_as = lambda self, other: self.to(other)
    torch.Tensor.cuda = lambda self, *args, **kwargs: _transferred(self, True)
    torch.Tensor.cpu = lambda self, *args, **kwargs: _transferred(self, False)
    torch.Tensor.pin_memory = lambda self, *args, **kwargs: self.clone()
    torch.nn.Module.to = _moving_module(torch.nn.Module.to)
    DeviceContext.__init__ = _setting_default(DeviceContext.__init__)
    _Following().__enter__()


def on_cpu(device: Any) -> Any:
    return _GPU if _is_gpu(device) else device


def _is_gpu(place: Any) -> bool:
    """Of a device, or of the one that a tensor is on."""
    if isinstance(place, torch.Tensor):
        return getattr(_storage(place), _MARK, False)
    is_index = isinstance(place, int) and not isinstance(place, bool)
    kind = place.partition(":")[0] if isinstance(place, str) else getattr(place, "type", None)
    return place is _GPU or is_index or kind == "cuda"


def _storage(tensor: Any) -> Any:
    with torch._C.DisableTorchFunction():
        is_dense = tensor.layout is torch.strided and torch._C._has_storage(tensor)
        return tensor.untyped_storage() if is_dense else None


def _placed(tensor: Any, on_gpu: bool) -> Any:
    if not torch.compiler.is_compiling() and (storage := _storage(tensor)) is not None:
        setattr(storage, _MARK, on_gpu)
    return tensor


def _transferred(tensor: Any, to_gpu: bool) -> Any:
    if not torch.compiler.is_compiling() and _is_gpu(tensor) == to_gpu:
        return tensor
    return _placed(tensor.clone(), to_gpu)


def _redirect_device(function: Any, kwargs: dict[str, Any]) -> Any:
    """The device that a call of a factory asks for, if any."""
    if (device := kwargs.get("device")) is not None:
        kwargs["device"] = on_cpu(device)
    elif function in _device_constructors():
        modes = reversed(torch.overrides._get_current_function_mode_stack())
        device = next((mode.device for mode in modes if isinstance(mode, DeviceContext)), None)
    return device


def _making(factory: Any) -> Callable[..., Any]:
    @functools.wraps(factory)
    def make(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        if torch.compiler.is_compiling():
            return factory(*args, **{**kwargs, "device": on_cpu(kwargs["device"])} if "device" in kwargs else kwargs)
        device = _redirect_device(factory, kwargs)
        if sys._getframe(1).f_globals.get("__name__", "").startswith("tileweave."):
            device = _GPU  # It is a kernel's result, or in a heap.
        made = factory(*args, **kwargs)
        return made if device is None else _placed(made, _is_gpu(device))

    return make


def _converting(function: Any) -> Callable[..., Any]:
    """For a factory whose result may share memory with its argument."""

    @functools.wraps(function)
    def convert(*args: Any, **kwargs: Any) -> Any:
        device = _redirect_device(function, kwargs)
        converted = function(*args, **kwargs)
        return converted if device is None else _transferred(converted, _is_gpu(device))

    return convert


def _moving(to: Any) -> Callable[..., Any]:
    @functools.wraps(to)
    def move(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        place = kwargs.get("device", args[0] if args else None)
        if place is None or isinstance(place, torch.dtype):
            return to(tensor, *args, **kwargs)
        if "device" in kwargs:
            kwargs["device"] = on_cpu(place)
        elif not isinstance(place, torch.Tensor):
            args = on_cpu(place), *args[1:]
        moved = to(tensor, *args, **kwargs)
        return _transferred(moved, _is_gpu(place)) if moved is tensor else _placed(moved, _is_gpu(place))

    return move


def _moving_module(to: Any) -> Callable[..., Any]:
    """It passes a device of its own making on to `Tensor.to`."""

    @functools.wraps(to)
    def move(module: Any, *args: Any, **kwargs: Any) -> Any:
        if args and not isinstance(args[0], torch.Tensor) and _is_gpu(args[0]):
            args = "cuda", *args[1:]
        if _is_gpu(kwargs.get("device")):
            kwargs["device"] = "cuda"
        return to(module, *args, **kwargs)

    return move


def _setting_default(initialize: Any) -> Callable[..., None]:
    def set_default(context: Any, device: Any) -> None:
        initialize(context, on_cpu(device))
        if _is_gpu(device):
            context.device = _GPU

    return set_default


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors_in(item)


def _writes_in_place(name: str) -> bool:
    return name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__"))


class _Following(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Puts the new results of an operation where its operands are, and notes the flags that it writes and reads."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        operands = list(_tensors_in([args, list(kwargs.values())]))
        on_gpu, name = list(filter(_is_gpu, operands)), getattr(func, "__name__", "")
        if not on_gpu:
            return func(*args, **kwargs)
        for tensor in filter(_is_gpu, _tensors_in(args[:1] if _writes_in_place(name) else kwargs.get("out"))):
            _host_order.release_flags(tensor)
        result = func(*args, **kwargs)
        if func == _READ_DEVICE:
            return _GPU if result == _GPU else result
        new = [made for made in _tensors_in(result) if all(_storage(made) is not _storage(old) for old in operands)]
        for tensor in new:
            _placed(tensor, True)
        for tensor in on_gpu if new or name in _READERS else ():
            _host_order.acquire_flags(tensor)
        return result
