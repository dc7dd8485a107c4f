import dataclasses
import importlib.metadata
import mmap
import os
import socket
import sys
import threading
import types

import pytest
import torch

import operator_cases
import rank_programs
import shmem_programs
import tileweave
import tileweave.language as T
from tileweave._build import _nvshmem
from tileweave.distributed import _session, run
from tileweave.distributed._job_heap import make_job_heap
from tileweave.ops._product_kernels import scatter_matmul_kernel
from tileweave.ops._signals import JOB
from tileweave.ops._tiles import Factor, Form, gemm_tiling


@pytest.fixture
def installation(monkeypatch):
    monkeypatch.delenv("NVSHMEM_HOME", raising=False)
    roots = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), *(f"{entry}/nvidia/cu13" for entry in sys.path)]
    if not any(os.path.isdir(f"{root}/include/cccl") for root in roots):
        pytest.skip("needs the headers that tileweave[nvshmem] brings")
    try:
        return _nvshmem.find()
    except RuntimeError as error:
        pytest.skip(str(error))


@T.prim_func
def talker(mine: T.Tensor((64,), "int32"), inbox: T.Tensor((64,), "int32"), flag: T.Tensor((1,), "uint64")):
    with T.Kernel(1, threads=1024):
        peer = 1 - T.get_pe()
        T.putmem_signal_nbi_block(T.address_of(inbox), T.address_of(mine), 256, T.address_of(flag), 1, 10, peer)
        T.signal_wait_until(T.address_of(flag), T.CmpType.EQ, 1)
        T.barrier_all_block()


@pytest.mark.parametrize("arch", ["sm_100", "sm_103", "sm_120", "sm_121"])
def test_a_kernel_links_for_blackwell(installation, arch):
    recipe = tileweave.compile(talker, target=f"cuda -arch={arch}")._program.recipe
    assert b"nvshmem" in recipe.varied(shmem_library=True, nvshmem=installation).make()[0].cubin


def test_a_kernel_links_without_a_gpu_and_is_cached_by_the_version(installation):
    recipe = tileweave.compile(talker, target="cuda -arch=sm_90")._program.recipe
    linked = recipe.varied(shmem_library=True, nvshmem=installation)
    # NVSHMEM looks these up when it is told of a module.
    for symbol in (b"nvshmemi_device_state_d", b"nvshmemi_device_lib_version_d"):
        assert symbol in linked.make()[0].cubin and symbol not in recipe.make()[0].cubin
    assert linked.key != linked.varied(nvshmem=dataclasses.replace(installation, version="3.99.0")).key
    packages = importlib.metadata.distributions()
    assert installation.version in [found.version for found in packages if found.name.startswith("nvidia-nvshmem")]


@pytest.mark.parametrize("headers", ["non_abi", "c_api"])
def test_it_is_found_wherever_a_release_keeps_its_version(headers, monkeypatch, tmp_path):
    version = "#define NVSHMEM_VENDOR_MAJOR_VERSION 3\n#define NVSHMEM_VENDOR_MINOR_VERSION 9\n"
    for name in ("lib/libnvshmem_host.so.3", "lib/libnvshmem_device.a", f"include/{headers}/nvshmem_version.h"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(version)
    monkeypatch.setenv("NVSHMEM_HOME", str(tmp_path))
    assert _nvshmem.find().version == "3.9"


def test_a_missing_nvshmem_says_what_to_install_and_only_when_it_is_needed(target, monkeypatch, tmp_path):
    monkeypatch.setenv("NVSHMEM_HOME", str(tmp_path))
    with pytest.raises(RuntimeError, match=r'not found under NVSHMEM_HOME.*pip install "tileweave\[nvshmem\]"'):
        run(shmem_programs.everything, 2, "cuda", nvshmem=True)
    tileweave.compile(talker, target="cuda -arch=sm_90")
    run(shmem_programs.signals_follow_their_data, 2, target, 1 << 20, nodes=2, processes=False)


@pytest.mark.sim
@pytest.mark.parametrize(("nvshmem", "reason"), [(None, r"rank 0 .*tileweave\[nvshmem\]"), (False, "has turned off")])
def test_ranks_on_two_hosts_lack_only_the_shmem_family_without_nvshmem(nvshmem, reason, monkeypatch, tmp_path):
    def as_if_on_a_gpu(size, group, engine, *more):
        return make_job_heap(size, group, types.SimpleNamespace(gpu=0), *more)

    monkeypatch.setenv("NVSHMEM_HOME", str(tmp_path))
    monkeypatch.setattr(socket, "gethostname", lambda: threading.current_thread().name)
    monkeypatch.setattr(tileweave.distributed._world, "make_job_heap", as_if_on_a_gpu)

    def rank(world):
        words, flag = world.allocator.tensor(64, torch.int32), world.allocator.tensor(1, torch.uint64)
        for use in (lambda: world.shmem_allocator, lambda: tileweave.compile(talker)(words, words, flag)):
            with pytest.raises(RuntimeError, match=reason):
                use()
        return rank_programs.count_on_rank_zero(world)

    assert run(rank, 2, "sim", 4096, nodes=2, nvshmem=nvshmem) == [4 * 64 * 50] * 2


def test_jobs_take_turns_to_start_and_each_removes_only_the_shared_file_that_it_has_mapped(monkeypatch, tmp_path):
    monkeypatch.setattr(_session, "_SHARED_FOLDER", str(tmp_path))
    own, foreign, events = tmp_path / "mps_shm_0", tmp_path / "mps_shm_1", []
    foreign.write_bytes(b"x")

    def second_job():
        with _session._own_shared_file(1, takes_turn=True):
            events.append("second")

    other = threading.Thread(target=second_job)
    with _session._own_shared_file(0, takes_turn=True), own.open("w+b") as file:
        file.truncate(8)
        mapped = mmap.mmap(file.fileno(), 8)
        other.start()
        other.join(0.2)
        events.append("first")
    other.join()
    mapped.close()
    assert events == ["first", "second"] and list(tmp_path.iterdir()) == [foreign]


def test_the_switch_needs_processes():
    with pytest.raises(ValueError, match="NVSHMEM needs a process for each rank"):
        run(shmem_programs.everything, 2, "cuda", nvshmem=True, processes=False)


@pytest.mark.sim
def test_the_switch_gives_the_shmem_family_a_heap_that_the_peer_family_cannot_use(monkeypatch):
    monkeypatch.setenv("TILEWEAVE_FORCE_NVSHMEM", "1")

    def rank(world):
        words = world.allocator.tensor(64, torch.int32)
        with pytest.raises(RuntimeError, match="`inbox` is accessed on other ranks, so it must be"):
            tileweave.compile(talker)(words, words, world.shmem_allocator.tensor(1, torch.uint64))
        ring = rank_programs.ring_kernel(64)
        ring.initialize(world.shmem_allocator)
        with pytest.raises(RuntimeError, match="the peer family needs a heap of mapped ranks"):
            ring(words, words, words[:2], 1)

    run(rank, 2, "sim", 4096)


@pytest.mark.gpu
@pytest.mark.parametrize("nodes", [1, 2])
def test_the_operators_work_beside_nvshmem_and_through_it(installation, nodes):
    run(operator_cases.check_every_operator, 2, "cuda", 1 << 26, nodes=nodes, nvshmem=True)


def test_two_processes_send_every_call_through_nvshmem(target, request):
    """The simulator stands in for it."""
    version = request.getfixturevalue("installation").version if target == "cuda" else None
    assert run(shmem_programs.everything, 2, target, 1 << 20, processes=True, nvshmem=True) == [version] * 2


def test_a_product_across_nodes_keeps_its_producer_and_its_overlapping_wgmma(installation):
    half = torch.float16
    form = Form(Factor(half), Factor(half), half, gemm_tiling(8192, 8192, half, 132))
    kernel = tileweave.compile(scatter_matmul_kernel.__wrapped__(JOB, form, True), target="cuda -arch=sm_90")
    artifact, log = kernel._program.recipe.varied(shmem_library=True, nvshmem=installation).make()
    assert "setmaxnreg" in artifact.source and "Performance Loss" not in log
    assert b"nvshmemi_device_state_d" in artifact.cubin and b"nvshmemi_device_lib_version_d" in artifact.cubin
