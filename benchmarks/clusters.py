"""Times the examples that use clusters or are scheduled by hand, each in a few configurations, beside its rivals.

    python benchmarks/clusters.py [--tilelang] [gemm] [attention] [softmax] [split-k]

Every contestant's result is checked before it is timed. The first row of each table is its yardstick.
"""

import argparse
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

from attention import attention
from attention_ping_pong import attention_ping_pong
from gemm import matmul
from gemm_multicast import matmul_multicast
from gemm_split_k import matmul_split_k
from gemm_split_k_cluster import matmul_split_k_cluster
from peer import PeerFailed, compile_with_tilelang
from softmax_cluster import softmax_cluster
from timing import race, rotation
from workloads import GIGA, TERA, randn

from kernels import check


def variants(example, sizes, names, settings):
    """The example under each of `settings`, which are values for the arguments `names`."""
    keywords = [dict(zip(names.split(), values, strict=True)) for values in settings]
    label = lambda each: f"{example.__name__}({', '.join(f'{name}={value}' for name, value in each.items())})"  # noqa: E731
    return {label(each): example(*sizes, **each) for each in keywords}


def report(title, contestants, make_operands, reference, amount, unit):
    operands = rotation(make_operands)
    expected = reference(*operands[0])
    for name, function in contestants.items():
        check(name, function(*operands[0]), expected, 5e-3)
    seconds = race(contestants, operands)
    yardstick = next(iter(seconds.values()))
    print(f"\n| {title} | Microseconds | {unit} | Ratio |\n|---|---|---|---|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken * 1e6:.1f} | {amount / taken:.0f} | {yardstick / taken:.3f} |", flush=True)


def product(a, b):
    return a.float() @ b.float()


def gemm(_, n=8192):
    pairs = torch.cuda.get_device_properties(0).multi_processor_count // 2
    settings = [(pairs, 4, 2), (pairs, 3, 1)]
    contestants = {"cuBLAS": torch.matmul, "matmul, with no cluster": matmul(n, n, n)}
    contestants |= variants(matmul_multicast, (n, n, n), "pairs stages pieces", settings)
    report(f"GEMM {n}x{n}x{n}", contestants, lambda: randn((n, n), (n, n)), product, 2 * n**3 / TERA, "TFLOP/s")


def flash_attention(with_tilelang, shape=(4, 32, 4096, 128)):
    sdpa = torch.nn.functional.scaled_dot_product_attention
    contestants = {}
    if with_tilelang:
        try:
            kernel, _ = compile_with_tilelang(attention_ping_pong, shape)
            probe = randn(shape, shape, shape)
            check("TileLang", kernel(*probe), sdpa(*probe), 5e-3)
            contestants["attention_ping_pong on TileLang"] = kernel
        except (PeerFailed, ArithmeticError) as error:
            print(f"\nTileLang fails on this source: {error}")
    contestants |= {"torch SDPA": sdpa, "attention, scheduled by the compiler": attention(*shape, False)}
    contestants |= variants(attention_ping_pong, shape, "stages", [(2,), (3,)])
    batch, heads, length, dim = shape
    amount = 4 * batch * heads * length * length * dim / TERA
    report(f"Attention {shape}", contestants, lambda: randn(shape, shape, shape), sdpa, amount, "TFLOP/s")


def softmax(_, shape=(1024, 131072)):
    reference = lambda x: torch.softmax(x, dim=1)  # noqa: E731
    settings = [(8, 256, 2), (8, 512, 2), (16, 128, 4), (16, 256, 3)]
    contestants = {"torch.softmax": reference}
    contestants |= variants(softmax_cluster, shape, "blocks threads blocks_per_sm", settings)
    amount = 2 * 4 * shape[0] * shape[1] / GIGA
    report(f"Softmax {shape}", contestants, lambda: randn(shape, dtype=torch.float32), reference, amount, "GB/s")


def split_k(_, m=64, n=2048, k=16384):
    def with_zeroing(kernel):
        def run(a, b):
            c = torch.zeros(m, n, device=a.device)
            kernel(a, b, c)
            return c

        return run

    settings = [(8, 64, 128, 64, 6, 128), (16, 64, 128, 64, 4, 128), (4, 64, 64, 128, 6, 128)]
    atomics = variants(matmul_split_k, (m, n, k), "splits block_M block_N block_K stages threads", settings)
    contestants = {name: with_zeroing(kernel) for name, kernel in atomics.items()} | {"cuBLAS": torch.matmul}
    settings = [(4, 64, 128, 3), (4, 64, 64, 6), (8, 128, 64, 3), (4, 128, 128, 4), (2, 64, 256, 3)]
    contestants |= variants(matmul_split_k_cluster, (m, n, k), "splits block_N block_K stages", settings)
    amount = 2 * (m + n) * k / GIGA
    report(f"Split-K GEMM {m}x{n}x{k}", contestants, lambda: randn((m, k), (k, n)), product, amount, "GB/s")


TABLES = {"gemm": gemm, "attention": flash_attention, "softmax": softmax, "split-k": split_k}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tilelang", action="store_true", help="also give the attention source to TileLang")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(TABLES):
        parser.error(f"there is no table {', '.join(unknown)}")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        raise SystemExit("these benchmarks need a Hopper GPU")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name in arguments.names or TABLES:
        TABLES[name](arguments.tilelang)


if __name__ == "__main__":
    main()
