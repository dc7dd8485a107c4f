"""A tiled GEMM with every choice open, and its check against torch."""

import dataclasses
import re

import torch

import tileweave
import tileweave.language as T

# The ways to move and multiply tiles: each is a target's options and pass configs.
PATHS = {
    "tuned": ("-arch=sm_90", {}),
    "unspecialized": ("-arch=sm_90", {"tl.disable_warp_specialized": True}),
    "no_wgmma": ("-arch=sm_90", {"tl.disable_wgmma": True}),
    "no_tma": ("-arch=sm_90", {"tl.disable_tma_lower": True}),
    "ampere": ("-arch=sm_80", {}),
}


def compile_on(path, target, function, out_idx=-1):
    options, pass_configs = PATHS[path]
    return tileweave.compile(function, out_idx=out_idx, target=f"{target} {options}", pass_configs=pass_configs)


def instructions(kernel):
    """The opcodes in a kernel's PTX, with their modifiers."""
    return set(re.findall(r"(?<![\w.%$])[a-z]\w*(?:\.[\w:]+)+", kernel._program.artifact.ptx))


def global_accesses(kernel):
    found = {name for name in instructions(kernel) if name.startswith(("ld.global", "st.global"))}
    assert found
    return found


def uses(kernel, prefix):
    return any(name.startswith(prefix) for name in instructions(kernel))


def remarks(kernel):
    return " ".join(str(kernel.explain()).split())


def small_integers(shape, dtype, device):
    """Values whose products and sums are exact in every type, so that results can be compared for equality."""
    low = 0 if dtype.startswith("uint") else -3
    return torch.randint(low, 4, shape, device=device).to(T.dtype(dtype).as_torch())


def whole_numbers(*shape, device):
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).half().to(device)


def assert_same(result, expected):
    torch.testing.assert_close(result.double(), expected.double(), rtol=0, atol=0)


@dataclasses.dataclass(frozen=True)
class Gemm:
    size: tuple = (128, 128, 128)  # M, N and K.
    tile: tuple = (64, 64, 32)
    threads: int = 128
    stages: int = 2
    a: str = "float16"
    b: str | None = None
    c: str = "float32"
    transpose_a: bool = False
    transpose_b: bool = False
    in_registers: str = ""  # Which of "a" and "b".
    policy: int = T.GemmWarpPolicy.Square
    dynamic: bool = False

    def function(self):
        M, N, K = T.dynamic("M, N, K") if self.dynamic else self.size
        m, n, k = self.tile
        a_order, b_order = -1 if self.transpose_a else 1, -1 if self.transpose_b else 1
        a_type, b_type = self.a, self.b or self.a

        @T.prim_func
        def gemm(
            A: T.Tensor((M, K)[::a_order], a_type), B: T.Tensor((K, N)[::b_order], b_type), C: T.Tensor((M, N), self.c)
        ):
            with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=self.threads) as (bx, by):
                A_tile = T.alloc_shared((m, k)[::a_order], a_type)
                B_tile = T.alloc_shared((k, n)[::b_order], b_type)
                left = T.alloc_fragment(A_tile.shape, a_type) if "a" in self.in_registers else A_tile
                right = T.alloc_fragment(B_tile.shape, b_type) if "b" in self.in_registers else B_tile
                acc = T.alloc_fragment((m, n), self.c)
                T.clear(acc)
                for step in T.Pipelined(T.ceildiv(K, k), num_stages=self.stages):
                    T.copy(A[(by * m, step * k)[::a_order]], A_tile)
                    T.copy(B[(step * k, bx * n)[::b_order]], B_tile)
                    if left is not A_tile:
                        T.copy(A_tile, left)
                    if right is not B_tile:
                        T.copy(B_tile, right)
                    T.gemm(left, right, acc, self.transpose_a, self.transpose_b, self.policy)
                T.copy(acc, C[by * m, bx * n])

        return gemm

    def run(self, kernel, device, size=None):
        M, N, K = size or self.size
        a = small_integers((M, K), self.a, device)
        b = small_integers((K, N), self.b or self.a, device)
        result = kernel(a.T.contiguous() if self.transpose_a else a, b.T.contiguous() if self.transpose_b else b)
        assert_same(result, a.double() @ b.double())

    def check(self, target, device, path="tuned"):
        kernel = compile_on(path, target, self.function())
        self.run(kernel, device)
        return kernel
