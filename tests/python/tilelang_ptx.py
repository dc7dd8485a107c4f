"""Prints, as JSON, what TileLang makes of some of blackwell_programs.py. It runs in a process of its own."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tilelang
import tilelang.language as T
from tvm.target import Target

import blackwell_programs


def assemble(source, nvcc):
    package = Path(tilelang.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        includes = [f"-I{package}/src", f"-I{package}/3rdparty/cutlass/include"]
        subprocess.run(
            [nvcc, "-std=c++20", "-arch=sm_100a", "-ptx", "-w", *includes, "kernel.cu"], cwd=folder, check=True
        )
        return Path(folder, "kernel.ptx").read_text()


def describe(nvcc, name, *arguments):
    with Target({"kind": "cuda", "arch": "sm_100a"}) as target:
        lowered = tilelang.lower(getattr(blackwell_programs, name)(T, *arguments), target=target)
    calls = [call.split(", ") for call in re.findall(r'call_packed\("(.*)\)', lowered.host_mod.script())]
    (attributes,) = (function.attrs for function in lowered.device_mod.functions.values())
    launch = next(call for call in calls if call[0].startswith("main_kernel"))
    return {
        "ptx": assemble(lowered.kernel_source, nvcc),
        "arguments": [argument for argument in launch[1:] if not argument.isdigit()],
        "maps": {call[1]: call[3:] for call in calls if "tensormap" in call[0]},
        "blocks": int(attributes["thread_extent"]["blockIdx.x"]),
        "shared_bytes": int(attributes["dyn_shared_memory_buf"]),
    }


if __name__ == "__main__":
    print(json.dumps({name: describe(sys.argv[1], *case) for name, case in json.loads(sys.argv[2]).items()}))
