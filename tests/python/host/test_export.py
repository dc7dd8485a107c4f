import errno
import importlib.util
import os
import resource
import shutil
import stat
import subprocess

import pytest
import torch

import tileweave
import tileweave.language as T
from host_kernels import add, copy_rows, run_python


def exported(function, path, **options):
    tileweave.compile(function, **options).export_library(path)
    return path


def test_a_library_has_both_variants_and_the_same_checks(device, tmp_path):
    kernel = tileweave.load(exported(copy_rows(), tmp_path / "copy.so", out_idx=-1))
    whole = torch.randn(20, 80, device=device).half()
    for view in (whole[:, :64], whole[:, 1:65]):
        assert torch.equal(kernel(view), view)
    with pytest.raises(RuntimeError, match="`src` must have dtype float16, but has float32"):
        kernel(whole.float())
    assert kernel.out_idx == [1] and kernel.params[0].name == "src"


def test_a_library_runs_without_tileweave(device, tmp_path):
    @T.prim_func
    def split(x: T.Tensor((2, 4), "float32"), top: T.Tensor((4,), "float32"), bottom: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            T.copy(x[0, :], top)
            T.copy(x[1, :], bottom)

    program = f"""
        import sys
        sys.modules["tileweave"] = None
        import torch, tvm_ffi
        main = tvm_ffi.load_module(sys.argv[1]).main
        x = torch.randn(2, 4, device="{device}")
        top, bottom = main(x)
        assert torch.equal(torch.stack([torch.from_dlpack(top), torch.from_dlpack(bottom)]), x)
        given = torch.empty_like(x)
        assert main(x, *given) is None and torch.equal(given, x)
    """
    run_python("-c", program, exported(split, tmp_path / "split.so", out_idx=[1, 2]))


@pytest.mark.sim
def test_a_cpp_program_runs_a_library(tmp_path):
    (package,) = importlib.util.find_spec("tvm_ffi").submodule_search_locations
    source = os.path.join(os.path.dirname(__file__), "load_library.cpp")
    flags = ["-std=c++17", f"-I{package}/include", f"-L{package}/lib", "-ltvm_ffi", f"-Wl,-rpath,{package}/lib"]
    subprocess.run(["c++", source, "-o", tmp_path / "program", *flags], check=True)
    library = exported(add(), tmp_path / "add.so", out_idx=-1)
    done = subprocess.run([tmp_path / "program", library], check=True, capture_output=True, text=True)
    assert done.stdout == "2 4 6\nValueError\n"


def test_exporting_for_a_gpu_needs_neither_one_nor_a_compiler(tmp_path):
    program = """
        import sys, tileweave, host_kernels
        tileweave.compile(host_kernels.add(), target="cuda -arch=sm_90").export_library(sys.argv[1])
    """
    run_python("-c", program, tmp_path / "add.so", PATH="", CUDA_VISIBLE_DEVICES="")
    with pytest.raises(RuntimeError, match="`a` must be on a cuda device, but is on cpu"):
        tileweave.load(tmp_path / "add.so")(*torch.ones(3, 4))


def test_a_new_export_under_the_same_name_leaves_the_loaded_one_alone(device, tmp_path):
    kernels = [tileweave.load(exported(add(offset=offset), tmp_path / "add.so", out_idx=-1)) for offset in (0, 1)]
    x = torch.ones(1, device=device)
    assert [kernel(x, x).item() for kernel in kernels] == [2, 3]


@pytest.mark.skipif(not shutil.which("strip"), reason="needs strip")
def test_a_library_survives_strip(device, tmp_path):
    subprocess.run(["strip", exported(add(), tmp_path / "add.so", out_idx=-1)], check=True)
    x = torch.ones(1, device=device)
    assert tileweave.load(tmp_path / "add.so")(x, x).item() == 2


EXPORTS = ["export_artifact", "export_library", "export_ptx", "export_sources"]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_that_fails_leaves_the_earlier_file(tmp_path, export):
    write = getattr(tileweave.compile(add()), export)
    write(tmp_path / "kernel")
    before, limits = (tmp_path / "kernel").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            write(tmp_path / "kernel")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / "kernel"))
    assert (tmp_path / "kernel").read_bytes() == before and os.listdir(tmp_path) == ["kernel"]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_follows_a_link_and_keeps_the_permissions(tmp_path, export):
    write, link, file = getattr(tileweave.compile(add()), export), tmp_path / "link", tmp_path / "file"
    link.symlink_to("file")
    write(link)
    file.write_bytes(b"")
    file.chmod(0o640)
    write(link)
    assert link.is_symlink() and file.stat().st_size > 0 and stat.S_IMODE(file.stat().st_mode) == 0o640


def test_an_export_may_go_to_an_open_file(tmp_path):
    kernel = tileweave.compile(add())
    with open(tmp_path / "open", "w+") as file:
        kernel.export_sources(f"/dev/fd/{file.fileno()}")
        assert file.read() == kernel.get_kernel_source()


def test_a_damaged_library_is_refused(tmp_path):
    data = exported(add(), tmp_path / "add.so").read_bytes()
    (tmp_path / "short.so").write_bytes(data[:-5000])
    (tmp_path / "changed.so").write_bytes(data[:-1] + b"?")
    with pytest.raises(ValueError, match="truncated"):
        tileweave.load(tmp_path / "short.so")
    with pytest.raises(RuntimeError, match="checksum"):
        tileweave.load(tmp_path / "changed.so")
