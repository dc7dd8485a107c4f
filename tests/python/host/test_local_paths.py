"""Compiled code names no folder of the machine that made it, however odd their names are."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

import tileweave

SCRIPT = """
import tileweave.language as T

@T.macro
def check(x):
    T.device_assert(x[0] < 5, "too big")

def make(prelude):
    n = T.dynamic("n")

    @T.prim_func
    def answer(x: T.Tensor((n,), "int32")):
        assert n < 4, "too long"
        with T.Kernel(1, threads=1, prelude=prelude):
            check(x)
            x[0] = T.call_extern("int32", "value", x[0])

    return answer
"""
HEADER = """
#include <cuda_fp16.h>
__device__ int value(int x) {
  assert(x >= 0);
  return __half2int_rn(__int2half_rn(x)) + 1;
}
"""


def project_in(folder, monkeypatch):
    (folder / "work").mkdir(parents=True)
    (folder / "script.py").write_text(SCRIPT)
    (folder / "mine.h").write_text(HEADER)
    monkeypatch.chdir(folder / "work")
    return runpy.run_path(str(folder / "script.py"))["make"]


INCLUDES = {
    "none": ("__device__ int value(int x) { return x + 1; }", []),
    "relative": ('#include "../mine.h"', []),
    "absolute": ('#include "FOLDER/mine.h"', []),
    "searched": ("#include <mine.h>", ["-IFOLDER"]),
    "flag": ("", ["-include", "FOLDER/mine.h"]),
    "debug": ("#include <mine.h>", ["-IFOLDER", "-G"]),
}


@pytest.mark.parametrize("form", INCLUDES)
def test_exports_hold_no_local_path(form, cache, tmp_path, monkeypatch):
    folder = tmp_path / "confidential"
    prelude, *flags = (text.replace("FOLDER", str(folder)) for text in (INCLUDES[form][0], *INCLUDES[form][1]))
    kernel = tileweave.compile(project_in(folder, monkeypatch)(prelude), target="cuda", compile_flags=flags)
    kernel.export_library("library")
    kernel.export_artifact("artifact")
    kernel.export_ptx("ptx")
    kernel.export_sources("device", "host")
    as_numbers = ", ".join(map(str, folder.name.encode()))  # PTX spells strings so.
    # A compiler cache makes the paths of the build relative, so the last one has no root.
    paths = folder.name, as_numbers, sys.prefix + "/lib", str(Path(tileweave.__file__).parents[2]), "site-packages"
    for name in ("library", "artifact", "ptx", "device", "host"):
        assert [path for path in paths if path.encode() in Path(name).read_bytes()] == [], name


def test_an_export_still_names_the_file_and_the_line(target, device, tmp_path, monkeypatch):
    kernel = tileweave.compile(project_in(tmp_path, monkeypatch)(INCLUDES["none"][0]))
    kernel.export_artifact("artifact")
    for each, place in ((kernel, f"{tmp_path}/script.py"), (tileweave.load("artifact", target), " script.py")):
        with pytest.raises(RuntimeError) as caught:
            each(torch.zeros(4, dtype=torch.int32, device=device))
        assert f"{place}:13: too long" in f" {caught.value}"


@pytest.mark.parametrize("name", ['5" disk', "back\\slash", "two\nlines", "größe \udcff"])
def test_a_folder_may_have_any_name(name, device, cache, tmp_path, monkeypatch):
    function = project_in(tmp_path / name, monkeypatch)('#include "../mine.h"')
    assert tileweave.compile(function, target="cuda")._program.artifact.cubin
    x = torch.ones(1, dtype=torch.int32, device=device)
    tileweave.compile(function)(x)
    assert x.item() == 2


def test_an_error_in_a_header_names_its_folder(tmp_path, monkeypatch):
    make = project_in(tmp_path / "project", monkeypatch)
    (tmp_path / "project/mine.h").write_text("nonsense here;")
    with pytest.raises(tileweave.CompileError, match=f"{tmp_path}/project/mine.h"):
        tileweave.compile(make("#include <mine.h>"), compile_flags=[f"-I{tmp_path}/project"])
