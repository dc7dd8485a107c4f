"""What the CUDA driver says of this machine. It creates no context, so it takes no memory on any GPU."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, field

_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76  # The driver's numbers for these attributes.
_NATIVE_ATOMICS = 3
_NO_DEVICE = 100


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 is sm_90.
    multiprocessors: int
    memory_bytes: int
    peers: tuple[int, ...]  # The GPUs whose memory it can address.
    atomic_peers: tuple[int, ...] = ()  # Those of them whose memory it can update atomically.


@dataclass(frozen=True)
class Survey:
    version: tuple[int, int] | None = None  # The newest CUDA that the driver runs; None without a driver.
    gpus: list[Gpu] = field(default_factory=list)
    failure: str = ""  # Why a driver that is there does not work.


class _DriverError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class _Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(status, ctypes.byref(name))
            raise _DriverError(status, f"{function} gives {name.value.decode() if name.value else f'error {status}'}")

    def integer(self, function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        self.call(function, ctypes.byref(value), *arguments)
        return value.value

    def gpu(self, device: int, devices: list[int]) -> Gpu:
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        self.call("cuDeviceGetName", name, len(name) - 1, device)
        self.call("cuDeviceTotalMem_v2", ctypes.byref(memory), device)
        major, minor, multiprocessors = (
            self.integer("cuDeviceGetAttribute", attribute, device) for attribute in (_MAJOR, _MINOR, _MULTIPROCESSORS)
        )
        peers = tuple(
            index
            for index, other in enumerate(devices)
            if other != device and self.integer("cuDeviceCanAccessPeer", device, other)
        )
        atomic = tuple(
            peer for peer in peers if self.integer("cuDeviceGetP2PAttribute", _NATIVE_ATOMICS, device, devices[peer])
        )
        return Gpu(
            name.value.decode(errors="replace"), major * 10 + minor, multiprocessors, memory.value, peers, atomic
        )


def survey() -> Survey:
    try:
        driver = _Driver()
    except OSError:
        return Survey()
    version = None
    try:
        number = driver.integer("cuDriverGetVersion")
        version = (number // 1000, number % 1000 // 10)
        driver.call("cuInit", 0)
        devices = [driver.integer("cuDeviceGet", index) for index in range(driver.integer("cuDeviceGetCount"))]
        return Survey(version, [driver.gpu(device, devices) for device in devices])
    except _DriverError as error:
        return Survey(version, failure="" if error.status == _NO_DEVICE else str(error))
