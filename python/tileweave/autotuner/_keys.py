"""Hashes for stored tuning results, which must stay the same across upgrades."""

from __future__ import annotations

import hashlib

# An argument or a reference may mention tileweave's own classes and functions, whose text has the module that defines
# them. Stored results spell them as on the right, wherever they are defined now.
_STORED_NAMES = {
    "tileweave._base._device.get_num_sms": "tileweave.utils.device.get_num_sms",
    "tileweave._base._simulation.": "tileweave._simulation.",
    "tileweave._base._target.": "tileweave._target.",
    "tileweave._jit._compile.": "tileweave._compile.",
    "tileweave._jit._function.": "tileweave._jit.",
    "tileweave._jit._kernel.": "tileweave._kernel.",
    "tileweave._runtime._profiling._profiler.": "tileweave.profiler.",
    "tileweave._runtime._profiling.": "tileweave.",
    "tileweave._runtime._signature.torch_dtype": "tileweave._arrays.torch_dtype",
}


def stable_key(*parts: object) -> str:
    text = ascii(parts)
    for name, stored in _STORED_NAMES.items():
        text = text.replace(name, stored)
    return hashlib.sha256(text.encode()).hexdigest()
