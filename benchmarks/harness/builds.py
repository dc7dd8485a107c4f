"""Compiles candidates into the compilers' caches, and times those cold compiles.

Each compile has a new process, which has imported the compilers, compiled nothing yet, and cannot see the GPU.
"""

import json
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from peer import write_renamed_sources
from workloads import workloads

from .candidates import configs_of, function_of, source_of
from .results import TILELANG, TRITON, describe

LIMIT_SECONDS = 60


def use_empty_caches(folder, capability):
    """For this process and those that it starts. The compiles and the contests must name the same target."""
    write_renamed_sources(folder)
    os.environ.update(
        TILEWEAVE_CACHE_DIR=str(Path(folder, "ours")),
        TILEWEAVE_DEFAULT_TARGET=f"cuda -arch=sm_{capability}",
        TILELANG_CACHE_DIR=str(Path(folder, "theirs")),
        TILELANG_DEFAULT_TARGET=json.dumps({"kind": "cuda", "arch": f"sm_{capability}a"}),
        TILELANG_PRINT_ON_COMPILATION="0",
        TRITON_CACHE_DIR=str(Path(folder, "triton")),
        CUDA_CACHE_DISABLE="1",  # NVRTC has a cache too.
        OMP_NUM_THREADS="1",
    )


class Builds(ThreadPoolExecutor):
    def __init__(self, compilers, capability, folder, jobs):
        super().__init__(jobs)
        self._capability = capability
        self._folder = folder
        self._context = multiprocessing.get_context("forkserver")
        preloaded = ["torch", "tileweave.language", *(name.lower() for name in compilers)]
        self._context.set_forkserver_preload(preloaded)
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
            multiprocessing.forkserver.ensure_running()

    def start(self, name, candidate):
        """A future of a dict with "compile_seconds" or "error"."""
        return self.submit(self._supervise, name, candidate)

    def _supervise(self, name, candidate):
        receiver, sender = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_build, args=(sender, name, candidate, self._capability, self._folder))
        process.start()
        sender.close()
        with receiver:
            if not receiver.poll(LIMIT_SECONDS):
                os.killpg(process.pid, signal.SIGKILL)
                return {"error": f"the compile took over {LIMIT_SECONDS} s"}
            try:
                return receiver.recv()
            except EOFError:
                return {"error": "the compiler crashed"}


def _build(sender, name, candidate, capability, folder):
    os.setpgrp()  # So that nvcc is stopped along with this process.
    os.nice(5)  # The contests come first.
    workload = next(workload for workload in workloads() if workload.name == name)
    try:
        sender.send({"compile_seconds": _compile(workload, candidate, capability, folder)})
    except Exception as error:
        sender.send({"error": describe(error)})


def _compile(workload, candidate, capability, folder):
    if candidate.contestant == TRITON:
        with torch.device("meta"):
            operands = workload.operands()
        launch = workload.triton.launch(operands, configs_of(workload, TRITON)[candidate.number])
        return _seconds(lambda: launch.compile_without_gpu(capability))
    if candidate.contestant == TILELANG:
        source_of(workload, TILELANG, folder)  # Imports are off the clock, as ours were.
    return _seconds(lambda: function_of(workload, candidate, folder))


def _seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
