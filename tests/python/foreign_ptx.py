"""Compiles Triton and Gluon kernels without a GPU, and runs their PTX on the simulator."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from tileweave import _core
from tileweave._base import _simulation

_TYPES = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "fp8e4nv",
    torch.float8_e5m2: "fp8e5",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.uint8: "u8",
}


@dataclass
class Described:
    """A tensor that the kernel reaches through a tensor map. Gluon also needs its `layout` in shared memory."""

    tensor: torch.Tensor
    block: tuple
    layout: object = None


def bytes_of(tensor):
    return torch.as_strided(tensor, (tensor.numel(),), (1,)).view(torch.uint8).numpy()


def tensor_map(name, tensor, box, swizzle):
    strides = [stride * tensor.element_size() for stride in tensor.stride()[-2::-1]]
    return name, str(tensor.dtype).removeprefix("torch."), tensor.shape[::-1], strides, box[::-1], swizzle


def _type_of(value):
    if isinstance(value, Described):
        layout = f",{value.layout!r}" if value.layout else ""
        return f"tensordesc<{_TYPES[value.tensor.dtype]}{list(value.block)}{layout}>"
    return "*" + _TYPES[value.dtype] if isinstance(value, torch.Tensor) else "i32"


@functools.cache
def _compile(function, types, constants, capability, options):
    signature = dict(zip(function.arg_names, types + ("constexpr",) * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 32]] for i, kind in enumerate(types) if kind[0] == "*"}
    source = (GluonASTSource if function.is_gluon() else ASTSource)(function, signature, dict(constants), aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=dict(options))


def run(function, *values, grid=(1, 1), capability=100, options=(), expect=(), **constants):
    """`expect` lists pieces of the PTX without which the test would not test what it says."""
    kernel = _compile(function, tuple(map(_type_of, values)), tuple(constants.items()), capability, options)
    ptx, metadata = kernel.asm["ptx"], kernel.metadata
    assert [piece for piece in expect if piece not in ptx] == []
    arrays, arguments, maps = {}, [], iter(metadata.tensordesc_meta or ())
    for name, value in zip(function.arg_names, values, strict=False):
        if isinstance(value, Described):
            tensor, described = value.tensor, next(maps)
            arrays[name] = bytes_of(tensor)
            arguments.append(tensor_map(name, tensor, described["block_size"], (0, 32, 64, 128)[described["swizzle"]]))
            arguments += [np.int64(number).tobytes() for number in (*tensor.shape, *tensor.stride())]
        elif isinstance(value, torch.Tensor):
            arrays[name] = bytes_of(value)
            arguments.append(name)
        else:
            arguments.append(np.int64(value).tobytes())
    arguments += [bytes(8), bytes(8)]  # Scratch memory, which none of these kernels uses.
    _simulation.current()
    blocks = metadata.num_ctas
    _core.RawKernel(metadata.name, f"sm_{capability}a", ptx, b"", True).launch(
        arrays,
        arguments,
        (grid[0] * blocks, grid[1], 1),
        (32 * metadata.num_warps, 1, 1),
        (blocks, 1, 1),
        metadata.shared,
    )
