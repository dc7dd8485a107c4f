"""The front end records annotations as statements, and each has a pass that carries it out."""

import pytest
import torch

import tileweave
import tileweave.language as T

Matrix = T.Tensor((8, 32), "int32")


def multicast(x):
    T.copy_cluster(x, T.alloc_shared((8, 32), "int32"), cluster_mask=3)


def reducer(x):
    total = T.alloc_reducer((8,), "int32")
    T.clear(total)
    T.finalize_reducer(total, x[:, 0])


def thread_layout(x):
    T.annotate_layout({T.alloc_fragment((32,), "int32"): T.Fragment((32,), forward_thread_fn=lambda i: i)})


def program(write):
    @T.prim_func
    def main(x: Matrix):
        with T.Kernel(2, threads=32, cluster_dims=2):
            write(x)

    return main


@pytest.mark.parametrize(
    ("write", "statement", "name"),
    [
        (multicast, "declare_static", "initialize-statics"),
        (lambda x: T.barrier_blocks(x[0, 0]), "blocks_barrier", "scope-block-barriers"),
        (reducer, "declare_reducer", "expand-reducers"),
        (thread_layout, "annotate_threads", "apply-thread-layouts"),
        (lambda x: T.annotate_layout({x: lambda i, j: (j, i)}), "annotate_memory", "apply-memory-layouts"),
    ],
)
def test_a_statement_stays_until_its_pass(write, statement, name):
    passes = tileweave.lower(program(write), target="cuda -arch=sm_90", dump_ir=True).passes
    assert statement in passes[0].ir
    assert next(record.name for record in passes if statement not in record.ir) == name


def test_functions_that_differ_only_in_a_layout_print_differently():
    def laid_out(order):
        return str(program(lambda x: T.annotate_layout({x: order}))._function)

    assert laid_out(lambda i, j: (j, i)) == laid_out(lambda i, j: (j, i)) != laid_out(lambda i, j: (j, 7 - i))


def test_under_a_thread_layout_a_parallel_loop_may_index_a_local_array(target, device):
    owners = T.Fragment((8, 32), forward_thread_fn=lambda i, j: j)

    @T.prim_func
    def flip(x: Matrix):
        with T.Kernel(1, threads=32):
            column = T.alloc_local((8,), "int32")
            for i, j in T.Parallel(8, 32, loop_layout=owners):
                column[i] = x[i, j]
            for i in T.serial(8):
                x[i, T.get_thread_binding()] = column[7 - i]

    x = torch.arange(256, dtype=torch.int32, device=device).view(8, 32)
    wanted = x.flip(0)
    tileweave.compile(flip, target=target)(x)
    assert torch.equal(x, wanted)
