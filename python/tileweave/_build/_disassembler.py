"""Machine code as text."""

import os
import shutil
import subprocess
import tempfile


def disassemble(code: bytes) -> str:
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("nvdisasm") or shutil.which("nvdisasm", path=toolkit)
    if program is None:
        raise RuntimeError(f"export_sass needs nvdisasm, which is neither on PATH nor in {toolkit}")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(code)
        cubin.flush()
        return subprocess.run([program, "--print-code", cubin.name], check=True, capture_output=True, text=True).stdout
