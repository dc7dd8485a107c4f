"""TileScale's host calls."""

import enum
import subprocess
import sys

import pytest
import torch

import tileweave
import tileweave.language as T
from tileweave.compat import _tilescale as tilescale
from tileweave.compat._tilescale import _pynvshmem as pynvshmem

NAMES = {
    "tilelang": "get_allocator tensor",
    "tilelang.utils.allocator": "BaseAllocator get_allocator",
    "tilelang.testing": "requires_distributed",
    "tilelang.distributed.utils": """CUDA_CHECK create_dist_tensor create_mapped_tensor create_tensor
        cuda_stream_max_priority dist_print do_bench dtype_map has_fullmesh_nvlink init_dist init_distributed perf_fn
        set_signal supports_p2p_native_atomic wait_eq""",
    **{f"tilelang.distributed.{part}": "init_dist" for part in ("host", "bench", "topology", "allocator", "tensor")},
    "pynvshmem": """Amo CmpType Team init_nvshmem_by_uniqueid nvshmem_malloc nvshmem_my_pe nvshmem_n_pes
        nvshmem_size_p nvshmem_uint16_p nvshmemx_cumodule_finalize nvshmemx_cumodule_init nvshmemx_getmem_on_stream
        write32_on_stream write64_on_stream""",
    "tilelang.language": """WaitScope WaitSemantics barrier_all barrier_all_warp broadcast_warp fcollect_warp fence
        fence_cta fence_gpu getmem_nbi getmem_warp putmem_nbi putmem_signal putmem_signal_block putmem_signal_warp
        putmem_warp quiet sync_all sync_all_warp sync_grid arrive_barrier_gpu wait_barrier_gpu""",
}

RENDEZVOUS_BY_ID = """
import multiprocessing, pynvshmem, torch

def worker(rank, pipe):
    unique_id = pipe.recv() if rank else pynvshmem.nvshmemx_get_uniqueid()
    if rank == 0:
        pipe.send(unique_id)
    pynvshmem.nvshmemx_init_attr_with_uniqueid(rank, 2, unique_id)
    word = pynvshmem.nvshmem_create_tensor([1], torch.int32)
    pynvshmem.nvshmem_int_p(word.data_ptr(), 5 + rank, 1 - rank)
    pynvshmem.nvshmem_barrier_all()
    assert (len(unique_id), word.item()) == (128, 6 - rank)

if __name__ == "__main__":
    spawner = multiprocessing.get_context("spawn")
    here, there = spawner.Pipe()
    other = spawner.Process(target=worker, args=(1, there), daemon=True)
    other.start()
    worker(0, here)
    other.join()
    raise SystemExit(other.exitcode)
"""


def test_every_name_resolves(command):
    lines = [f"from {module} import {', '.join(names.split())}" for module, names in NAMES.items()]
    done = command("run", "\n".join([*lines, "import tilelang", "tilelang.env.USE_NVSHMEM = False"]))
    assert done.returncode == 0, done.stderr


def test_ranks_without_a_process_group_rendezvous_by_a_unique_id(command):
    done = command("run", RENDEZVOUS_BY_ID, MASTER_ADDR="127.0.0.1", NVSHMEM_SYMMETRIC_SIZE="1M")
    assert done.returncode == 0, done.stderr


def test_kernels_reach_tensors_that_were_shared_one_at_a_time(run):
    @T.prim_func
    def kernel(mine: T.Tensor((8,), "int32"), addresses: T.Tensor((3,), "uint64"), rank: T.int32):
        with T.Kernel(1, threads=32):
            there = addresses[(rank + 1) % 3]
            T.put_warp(T.address_of(mine), there, 8)

    def rank(world):
        inbox = tilescale.create_tensor([2, 8], torch.int32)
        addresses = tilescale.create_dist_tensor(world.rank, 3, inbox[1], world.rank, None)
        assert (addresses.dtype, addresses.tolist()[world.rank]) == (torch.uint64, inbox[1].data_ptr())
        with pytest.raises(ValueError, match="only a tensor from create_tensor"):
            tilescale.create_dist_tensor(world.rank, 3, inbox.clone(), world.rank, None)
        mine = torch.full((8,), world.rank + 1, dtype=torch.int32).to(world.device)
        tileweave.compile(kernel)(mine, addresses, world.rank)
        world.barrier()
        return inbox[:, 7].tolist()

    assert run(rank, 3) == [[0, 3], [0, 1], [0, 2]]


def test_an_address_must_be_memory_of_the_ranks_device(run):
    def rank(world):
        inbox, on_host = pynvshmem.nvshmem_malloc(4096), torch.zeros(4096, dtype=torch.uint8)
        for address in [4096, 2**64 - 8] + ([on_host.data_ptr()] if world.device.type == "cuda" else []):
            with pytest.raises(ValueError, match=f"the 64 bytes at address {address} are not memory of"):
                pynvshmem.nvshmem_putmem(inbox, address, 64, 0)
        with pytest.raises(ValueError, match="are not in the symmetric heap"):
            pynvshmem.nvshmem_getmem(inbox, on_host.data_ptr(), 64, 0)
        with pytest.raises(ValueError, match="there is no rank 1 among 1"):
            pynvshmem.nvshmem_putmem(inbox, inbox, 64, 1)
        with pytest.raises(ValueError, match="300 does not fit torch.uint8"):
            pynvshmem.nvshmem_uint8_p(inbox, 300, 0)
        with pytest.raises(ValueError, match="is not aligned to 8 bytes"):
            pynvshmem.nvshmem_long_p(inbox + 4, 1, 0)

    run(rank, 1)


def test_the_shmem_heap_has_no_multicast_address(run):
    def rank(world):
        tensor = pynvshmem.nvshmem_create_tensor((4,), torch.int32)
        return pynvshmem.nvshmemx_mc_ptr(T.Team.WORLD, tensor.data_ptr())

    assert run(rank, 1) == [0]


def test_the_profiler_makes_up_symmetric_inputs_in_the_heap(run):
    @T.prim_func
    def fetch(theirs: T.Tensor((16,), "int32"), out: T.Tensor((16,), "int32")):
        with T.Kernel(1, threads=32):
            T.getmem_block(T.address_of(out), T.address_of(theirs), 64, 1 - T.get_pe())

    def rank(world):
        profiler = tileweave.compile(fetch, out_idx=1).get_profiler(tileweave.TensorSupplyType.One)
        return profiler.run_once().tolist()

    assert run(rank) == [[1] * 16] * 2


class Status(enum.IntEnum):
    """As cuda-python's, wherever its version keeps them: beside the function that words them."""

    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2


def test_a_cuda_status_is_shown_as_name_and_text(monkeypatch):
    module = type(sys)(Status.__module__)
    module.cuGetErrorString = lambda status: (Status.CUDA_SUCCESS, b"out of memory")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    tilescale.CUDA_CHECK((Status.CUDA_SUCCESS, 7))
    with pytest.raises(RuntimeError, match="CUDA_ERROR_OUT_OF_MEMORY: out of memory"):
        tilescale.CUDA_CHECK(Status.CUDA_ERROR_OUT_OF_MEMORY)


def test_the_extension_needs_neither_torch_nor_cuda_to_load():
    needed = subprocess.run(["ldd", tileweave._core.__file__], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in needed
    assert not [name for name in ("torch", "c10", "libcuda", "nvshmem", "nvJitLink") if name in needed]
