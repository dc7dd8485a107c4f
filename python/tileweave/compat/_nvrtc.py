"""Whether there is an NVRTC. Importing this module looks for it."""

from __future__ import annotations

from ._targets import check_cuda_availability

is_nvrtc_available = check_cuda_availability()


def check_nvrtc_available() -> None:
    if not is_nvrtc_available:
        raise ImportError("NVRTC was not found; `tileweave doctor` says how to install it")
