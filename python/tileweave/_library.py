"""Shared libraries that hold a kernel: a template from the package, with the artifacts appended as a segment."""

from __future__ import annotations

import os
import struct
import tempfile
import uuid
from typing import Any

from ._caller import ffi

_PLACEHOLDER = b".tileweave\0"
_LARGEST_PAGE = 1 << 16

# ELF64. The file header is read from e_phoff on.
_FILE_HEADER = struct.Struct("<32xQQ6xHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")  # type, flags, offset, address, physical address, file size, size, alignment
_SECTION = struct.Struct("<IIQQQQ")  # name, type, flags, address, offset, size
_PT_LOAD, _PT_NOTE, _PF_R, _SHT_PROGBITS = 1, 4, 4, 1


def _page_aligned(size: int) -> int:
    return -(-size // _LARGEST_PAGE) * _LARGEST_PAGE


def _with_payload(template: bytes, payload: bytes) -> bytes:
    """Points the placeholder's section and program headers at `payload`, which so survives `strip`."""
    image = bytearray(template)
    segments_at, sections_at, segment_size, segment_count, section_size, section_count, names_index = (
        _FILE_HEADER.unpack_from(image)
    )
    segments = {(at := segments_at + i * segment_size): _SEGMENT.unpack_from(image, at) for i in range(segment_count)}
    sections = {(at := sections_at + i * section_size): _SECTION.unpack_from(image, at) for i in range(section_count)}
    names_at = sections[sections_at + names_index * section_size][4]
    section_at = next(at for at, section in sections.items() if image.startswith(_PLACEHOLDER, names_at + section[0]))
    name, _, flags, _, placeholder_at, _ = sections[section_at]
    segment_at = next(
        at
        for at, (kind, _, start, _, _, size, _, _) in segments.items()
        if kind == _PT_NOTE and start <= placeholder_at < start + size
    )

    offset, size = _page_aligned(len(image)), len(payload)
    address = _page_aligned(max(segment[3] + segment[6] for segment in segments.values()))
    _SEGMENT.pack_into(image, segment_at, _PT_LOAD, _PF_R, offset, address, address, size, size, _LARGEST_PAGE)
    _SECTION.pack_into(image, section_at, name, _SHT_PROGBITS, flags, address, offset, size)
    return bytes(image).ljust(offset, b"\0") + payload


def write_library(path: str | os.PathLike[str], kind: str, payload: bytes) -> None:
    with open(os.path.join(os.path.dirname(__file__), "_templates", f"{kind}.template"), "rb") as template:
        image = _with_payload(template.read(), payload)
    folder = os.path.dirname(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    # A new file takes the name: writing into the old one would crash the processes that have it loaded.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        partial = os.path.join(scratch, "library")
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o777)) as file:
            file.write(image)
        os.replace(partial, path)


def _check_complete(path: str | os.PathLike[str]) -> None:
    """The dynamic loader maps a truncated library without complaint, and the process dies when it touches the gap."""
    with open(path, "rb") as file:
        image = file.read()
    try:
        segments_at, _, segment_size, segment_count, *_ = _FILE_HEADER.unpack_from(image)
        segments = [_SEGMENT.unpack_from(image, segments_at + i * segment_size) for i in range(segment_count)]
    except (struct.error, OverflowError):
        segments = []
    if not segments or not image.startswith(b"\x7fELF") or any(entry[2] + entry[5] > len(image) for entry in segments):
        raise ValueError(f"{os.fspath(path)} is not a shared library, or is truncated")


def open_library(path: str | os.PathLike[str]) -> Any:
    _check_complete(path)
    # The dynamic loader knows a library by its path, and would give back the old one after a new export.
    with tempfile.TemporaryDirectory() as folder:
        link = os.path.join(folder, f"{uuid.uuid4().hex}.so")
        os.symlink(os.path.abspath(path), link)
        module = ffi().load_module(link)
    if not all(module.implements_function(name) for name in ("main", "result_layouts", "signature")):
        raise ValueError(f"{os.fspath(path)} was not written by export_library")
    return module
