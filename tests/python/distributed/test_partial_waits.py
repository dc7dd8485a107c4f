"""One warp waits for the answer to what another warp of its block has yet to send."""

import pytest
import torch

import tileweave
import tileweave.language as T


def request_and_reply(extra):
    @T.prim_func
    def kernel(
        A: T.Tensor((64, 128), "float16"),
        iterations: T.Tensor((1,), "int32"),
        flag: T.Tensor((1,), "int32"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            tx, n = T.get_thread_binding(), T.alloc_var("int32")
            T.clear(c)
            if "store before" in extra:
                T.copy(c, C)
            if "wait in a loop" in extra:
                for value in T.serial(2):
                    if tx == 0:
                        T.wait_ge(flag[0], value)
            elif tx == 0:
                T.wait_ge(flag[0], 1)
            if "load between" in extra:
                n = iterations[0]
            if tx == 32:
                T.st(flag[0], 1, scope="sys", sem="release", dst_pe=1 - T.get_rank())
            if "load between" not in extra:
                n = iterations[0]
            for k in T.Pipelined(n, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    return tileweave.compile(kernel, out_idx=-1)


@pytest.mark.parametrize("extra", ["store before", "load between", "store before, wait in a loop, load between"])
def test_the_compiler_does_not_hold_the_sender_back(run, extra):
    kernel = request_and_reply(extra)
    a = torch.randint(-3, 4, (64, 128), generator=torch.Generator().manual_seed(0)).half()

    def rank(world):
        iterations = torch.tensor([4], dtype=torch.int32, device=world.device)
        return kernel(a.to(world.device), iterations, world.allocator.tensor(1, torch.int32)).cpu()

    torch.testing.assert_close(run(rank), [a.float() @ a.float().T] * 2)
    lacks_producer = "threads that signal wait for those that wait" in str(kernel.explain())
    assert lacks_producer == ("load between" in extra)
