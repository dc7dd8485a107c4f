"""Small kernels for the tests of the host side, and a way to run a program that uses them."""

import os
import subprocess
import sys
import textwrap

import tileweave
import tileweave.language as T


def add(n=None, block=128, dtype="float32", offset=0):
    """c = a + b + offset, over `n` elements or any number."""
    n = T.dynamic("n") if n is None else n

    @T.prim_func
    def add(a: T.Tensor((n,), dtype), b: T.Tensor((n,), dtype), c: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, block), threads=32) as bx:
            for i in T.Parallel(block):
                c[bx * block + i] = a[bx * block + i] + b[bx * block + i] + offset

    return add


def scale_in_place(block=128):
    n = T.dynamic("n")

    @T.prim_func
    def scale(x: T.Tensor((n,), "float32"), factor: T.float32):
        with T.Kernel(T.ceildiv(n, block), threads=32) as bx:
            for i in T.Parallel(block):
                x[bx * block + i] *= factor

    return scale


def copy_rows(dtype="float16", columns=64):
    """Copies a tensor of any pitch, through shared memory."""
    rows, pitch = T.dynamic("rows, pitch")

    @T.prim_func
    def copy_rows(src: T.StridedTensor((rows, columns), (pitch, 1), dtype), dst: T.Tensor((rows, columns), dtype)):
        with T.Kernel(T.ceildiv(rows, 16), threads=128) as bx:
            tile = T.alloc_shared((16, columns), dtype)
            T.copy(src[bx * 16, 0], tile)
            T.copy(tile, dst[bx * 16, 0])

    return copy_rows


def matmul(m, n, k):
    @T.prim_func
    def matmul(a: T.Tensor((m, k), "float16"), b: T.Tensor((k, n), "float16"), c: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=128) as (bx, by):
            a_tile = T.alloc_shared((64, 64), "float16")
            b_tile = T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, 64), num_stages=2):
                T.copy(a[by * 64, step * 64], a_tile)
                T.copy(b[step * 64, bx * 64], b_tile)
                T.gemm(a_tile, b_tile, total)
            T.copy(total, c[by * 64, bx * 64])

    return matmul


def checked():
    @T.prim_func
    def checked(x: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            T.device_assert(x[T.get_thread_binding()] < 5, "too big")

    return checked


def chain():
    """Each step reads rows of `a`, and writes them, plus one, to the next rows of `b`."""

    @T.prim_func
    def chain(a: T.Tensor((80, 64), "float32"), b: T.Tensor((80, 64), "float32")):
        with T.Kernel(1, threads=128):
            rows = T.alloc_fragment((16, 64), "float32")
            for step in range(4):
                T.copy(a[step * 16, 0], rows)
                for i, j in T.Parallel(16, 64):
                    rows[i, j] += 1
                T.copy(rows, b[(step + 1) * 16, 0])

    return chain


def keep_scalar(dtype):
    @T.prim_func
    def keep_scalar(out: T.Tensor((1,), dtype), value: T.dtype(dtype)):
        with T.Kernel(1, threads=1):
            out[0] = value

    return keep_scalar


class Foreign:
    """An array of some other library: DLPack and nothing else."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def python_environment(**variables):
    folders = [os.path.dirname(os.path.dirname(tileweave.__file__)), os.path.dirname(__file__)]
    folders += filter(None, [os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders), **variables}


def run_python(*arguments, check=True, **variables):
    """Runs Python with these arguments, and with these additions to the environment."""
    command = [sys.executable, *(textwrap.dedent(str(argument)) for argument in arguments)]
    done = subprocess.run(command, env=python_environment(**variables), capture_output=True, text=True, timeout=300)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
