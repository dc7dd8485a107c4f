"""Runs hand-written CUDA on the simulator or the GPU, with NumPy arrays."""

import functools
from dataclasses import dataclass

import numpy as np

from tileweave import _core
from tileweave._base import _simulation
from tileweave._build import _toolchain

PRELUDE = """
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
struct alignas(64) TensorMap { u64 opaque[16]; };
#define KERNEL extern "C" __global__ void kernel
#define MAP const __grid_constant__ TensorMap
#define INLINE static __device__ __forceinline__
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }
INLINE void bar_init(u64* bar, u32 count) {
  PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(shared_address(bar)), "r"(count));
}
INLINE void bar_arrive(u64* bar) { PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(shared_address(bar))); }
INLINE void bar_expect(u64* bar, u32 bytes) {
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(shared_address(bar)), "r"(bytes));
}
INLINE void bar_wait(u64* bar, u32 parity) {
  PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }",
      "r"(shared_address(bar)), "r"(parity));
}
INLINE void proxy_fence() { PTX("fence.proxy.async;"); }
INLINE void cluster_sync() { PTX("barrier.cluster.arrive; barrier.cluster.wait;"); }
template <class T> INLINE T* in_block(T* pointer, u32 rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(rank));
  return pointer;
}
INLINE void bulk_load(void* to, const void* from, u32 bytes, u64* bar) {
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
      "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(bar)));
}
INLINE void bulk_store(void* to, const void* from, u32 bytes) {
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;",
      "l"(to), "r"(shared_address(from)), "r"(bytes));
}
#line 1 "kernel.cu"
"""


@dataclass
class TensorMap:
    """A tensor map over all of `array`. `box` is in NumPy's order of axes."""

    array: np.ndarray
    box: tuple
    swizzle: int = 0


@functools.cache
def compile_cuda(source, assemble=False, arch="sm_90a", fast_math=False):
    """The PTX and the cubin."""
    _toolchain.prepare()
    return _core.compile_cuda(PRELUDE + source, arch, assemble, fast_math)[:2]


def _dim3(size):
    return (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


def load(ptx, cubin=b"", target="sim", name="kernel"):
    """A function that launches the kernel. It takes the kernel's arguments by name, in the kernel's order."""
    _simulation.current()
    kernel = _core.RawKernel(name, "sm_90a", ptx, cubin, target == "sim")

    def launch(*, grid=1, block=32, cluster=1, shared_bytes=0, **values):
        arrays, arguments = {}, []
        for key, value in values.items():
            array = value.array if isinstance(value, TensorMap) else value
            if isinstance(array, np.ndarray):
                assert array.flags.c_contiguous
                arrays[key] = array.reshape(-1).view(np.uint8)
            if isinstance(value, TensorMap):
                shape, strides = array.shape[::-1], array.strides[-2::-1] if array.ndim > 1 else ()
                arguments.append((key, array.dtype.name, shape, strides, value.box[::-1], value.swizzle))
            elif isinstance(value, np.ndarray):
                arguments.append(key)
            else:
                arguments.append(np.int64(value).tobytes() if isinstance(value, int) else bytes(value))
        kernel.launch(arrays, arguments, _dim3(grid), _dim3(block), _dim3(cluster), shared_bytes)

    return launch


def run(source, target="sim", *, fast_math=False, **launch):
    """Compiles `source`, whose first line is line 1 of kernel.cu, and launches its `KERNEL`."""
    load(*compile_cuda(source, target != "sim", fast_math=fast_math), target)(**launch)
