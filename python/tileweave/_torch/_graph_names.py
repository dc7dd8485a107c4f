"""The text by which a torch graph refers to a kernel. It means the same in every process.

It is the kernel's name and a digest of its code, such as "add.3f9c...". In a graph that may be saved the code follows,
after a space: "add.3f9c... cuda eJzt...", which is a compressed artifact.
"""

from __future__ import annotations

import base64
import hashlib
import weakref
import zlib

from .. import _core
from .._runtime._launcher import Launcher

# Graphs may run for as long as the process lives.
_launchers: dict[str, Launcher] = {}
_names: weakref.WeakKeyDictionary[Launcher, dict[bool, str]] = weakref.WeakKeyDictionary()


def name_in_graph(launcher: Launcher, with_code: bool) -> str:
    names = _names.setdefault(launcher, {})
    if with_code not in names:
        device = "sim" if launcher.signature.simulated else "cuda"
        digest = hashlib.sha256(device.encode() + launcher.artifact.to_bytes()).hexdigest()[:32]
        name = f"{''.join(launcher.signature.name.split())}.{digest}"
        _launchers[name] = launcher
        code = base64.b64encode(zlib.compress(launcher.variants.to_bytes())).decode() if with_code else None
        names[with_code] = name if code is None else f"{name} {device} {code}"
    return names[with_code]


def launcher_in_graph(text: str) -> Launcher:
    name, _, rest = text.partition(" ")
    if name not in _launchers:
        if not rest:
            raise RuntimeError(
                f"the kernel {name} was traced in another process, and is not in the graph\n"
                "help: save the program with torch.export or torch.jit.trace"
            )
        device, code = rest.split(" ")
        variants = _core.StoredVariants(zlib.decompress(base64.b64decode(code)))
        _launchers.setdefault(name, Launcher(variants, device == "sim"))
    return _launchers[name]
