"""With -lineinfo the code names the user's file and lines, which no export may."""

import re
import runpy

import pytest

import tileweave

SOURCE = """import tileweave.language as T
@T.prim_func
def double(X: T.Tensor((64,), "float32")):
    with T.Kernel(1, threads=64):
        X[T.get_thread_binding()] *= 2
"""


def compiled(path, source=SOURCE, **options):
    path.parent.mkdir(exist_ok=True)
    path.write_text(source)
    return tileweave.compile(runpy.run_path(str(path))["double"], target="cuda -arch=sm_90", **options)


def lines_in(kernel, path):
    artifact = kernel._program.artifact
    number = re.search(rf'\.file\s+(\d+) "{re.escape(str(path))}"', artifact.ptx)[1]
    assert str(path.parent).encode() in artifact.cubin
    return {int(line) for line in re.findall(rf"\.loc\s+{number} (\d+)", artifact.ptx)}


def test_the_lines_are_the_users_even_when_the_kernel_has_only_moved(tmp_path, monkeypatch):
    assert lines_in(compiled(tmp_path / "a.py", compile_flags="-lineinfo"), tmp_path / "a.py") == {4, 5}
    monkeypatch.setenv("TILEWEAVE_LINEINFO", "1")
    assert lines_in(compiled(tmp_path / "b.py", "\n" + SOURCE), tmp_path / "b.py") == {5, 6}


@pytest.mark.parametrize("folder", ['private "quoted" \\ folder', "private_\u00e9"])
def test_exports_name_no_folder(tmp_path, folder):
    kernel = compiled(tmp_path / folder / "a.py", compile_flags="-lineinfo")
    assert b"private" in kernel._program.artifact.cubin
    for export in (kernel.export_artifact, kernel.export_ptx, kernel.export_sources):
        export(tmp_path / "exported")
        assert b"private" not in (tmp_path / "exported").read_bytes()
