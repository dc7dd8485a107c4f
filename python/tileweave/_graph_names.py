"""The text by which a torch graph refers to a kernel. It means the same in every process.

It is the kernel's name and a digest of its code, such as "add.3f9c...". In a graph that may be saved the code follows,
after a space: "add.3f9c... cuda eJzt...", which is a compressed artifact.
"""

from __future__ import annotations

import base64
import hashlib
import weakref
import zlib

from . import _core
from ._caller import Caller

# Graphs may run for as long as the process lives.
_callers: dict[str, Caller] = {}
_names: weakref.WeakKeyDictionary[Caller, dict[bool, str]] = weakref.WeakKeyDictionary()


def name_in_graph(caller: Caller, with_code: bool) -> str:
    names = _names.setdefault(caller, {})
    if with_code not in names:
        device = "sim" if caller.signature.simulated else "cuda"
        digest = hashlib.sha256(device.encode() + caller.artifact.to_bytes()).hexdigest()[:32]
        name = f"{''.join(caller.signature.name.split())}.{digest}"
        _callers[name] = caller
        code = base64.b64encode(zlib.compress(caller.variants.to_bytes())).decode() if with_code else None
        names[with_code] = name if code is None else f"{name} {device} {code}"
    return names[with_code]


def caller_in_graph(text: str) -> Caller:
    name, _, rest = text.partition(" ")
    if name not in _callers:
        if not rest:
            raise RuntimeError(
                f"the kernel {name} was traced in another process, and is not in the graph\n"
                "help: save the program with torch.export or torch.jit.trace"
            )
        device, code = rest.split(" ")
        variants = _core.StoredVariants(zlib.decompress(base64.b64decode(code)))
        _callers.setdefault(name, Caller(variants, device == "sim"))
    return _callers[name]
