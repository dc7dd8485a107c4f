"""Our own part of a compile grows about linearly with the kernel."""

import time

import pytest

import tileweave
import tileweave.language as T

pytestmark = pytest.mark.usefixtures("tiles_as_written")


def attention(copies, softmax):
    """The attention example, with its loop written out several times."""
    Heads = T.Tensor((len(copies), 4096, 128), "float16")

    @T.prim_func
    def kernel(Q: Heads, K: Heads, V: Heads, Out: Heads):
        with T.Kernel(32, threads=256) as bx:
            Q_tile, K_tile, V_tile = [T.alloc_shared((128, 128), "float16") for _ in "qkv"]
            for head in copies:
                scores = T.alloc_fragment((128, 128), "float32")
                weights = T.alloc_fragment((128, 128), "float16")
                acc, peak, total = softmax.start(128, 128)
                T.copy(Q[head, bx * 128, 0], Q_tile)
                for k in T.Pipelined(bx + 1, num_stages=2):
                    T.copy(K[head, k * 128, 0], K_tile)
                    for i, j in T.Parallel(128, 128):
                        scores[i, j] = 0 if k * 128 + j <= bx * 128 + i else -T.infinity("float32")
                    T.gemm(Q_tile, K_tile, scores, transpose_B=True)
                    softmax.update(scores, acc, peak, total, 0.1)
                    T.copy(scores, weights)
                    T.copy(V[head, k * 128, 0], V_tile)
                    T.gemm(weights, V_tile, acc)
                softmax.finish(acc, total)
                T.copy(acc, Out[head, bx * 128, 0])

    return kernel


def long_parallel_body(X, copies):
    acc = T.alloc_fragment((16, 128), "float32")
    for i, j in T.Parallel(16, 128):
        for step in copies * 40:
            acc[i, j] += X[step + i, j]
    T.copy(acc, X[0, 0])


def chain_of_names(X, copies):
    row = T.get_thread_binding()
    for step in copies * 80:
        row = (row * 3 + step) % 1000 + row // 7
        X[row, step] += 1


@T.macro
def nest(X, tile, depth):
    tx = T.get_thread_binding()
    if depth > 0:
        for _ in T.serial(T.int32(X[depth, 0])):
            X[depth, tx] = tile[(tx + depth) % 128]
            nest(X, tile, depth - 1)
            tile[tx] = X[depth, tx]


def nested_loops(X, copies):
    nest(X, T.alloc_shared((128,), "float32"), len(copies))


def kernel_of(body, copies):
    @T.prim_func
    def kernel(X: T.Tensor((4096, 128))):
        with T.Kernel(1):
            T.macro(body)(X, copies)

    return kernel


def seconds(function):
    times = []
    for _ in range(3):
        start = time.thread_time()
        tileweave.lower(function, target="sim")
        times.append(time.thread_time() - start)
    return min(times)


def test_ten_attention_loops_take_about_ten_times_one(examples):
    softmax = examples("online_softmax")
    assert seconds(attention([*range(10)], softmax)) < 25 * seconds(attention([0], softmax))


@pytest.mark.parametrize("body", [long_parallel_body, chain_of_names])
def test_ten_times_the_statements_take_about_ten_times_as_long(body):
    assert seconds(kernel_of(body, [*range(10)])) < 25 * seconds(kernel_of(body, [0]))


def test_time_does_not_double_with_each_nested_loop():
    assert seconds(kernel_of(nested_loops, [*range(20)])) < 25 * seconds(kernel_of(nested_loops, [*range(10)]))
