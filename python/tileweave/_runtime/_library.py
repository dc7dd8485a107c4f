"""Shared libraries that hold a kernel: a template from the package, with the artifact appended as a segment."""

from __future__ import annotations

import os
import struct

from .._base._files import PACKAGE_FOLDER, FilePath, write_file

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
    # Loadable segments must be listed by address, and linkers differ in where they list notes.
    listed = [segment for at, segment in segments.items() if at != segment_at]
    listed.append((_PT_LOAD, _PF_R, offset, address, address, size, size, _LARGEST_PAGE))
    for at, segment in zip(segments, listed, strict=True):
        _SEGMENT.pack_into(image, at, *segment)
    _SECTION.pack_into(image, section_at, name, _SHT_PROGBITS, flags, address, offset, size)
    return bytes(image).ljust(offset, b"\0") + payload


def write_library(path: FilePath, kind: str, payload: bytes) -> None:
    with open(os.path.join(PACKAGE_FOLDER, "_templates", f"{kind}.template"), "rb") as template:
        write_file(path, _with_payload(template.read(), payload), executable=True)


def artifact_in_library(image: bytes, name: str) -> bytes:
    """The loadable segment at the end of the file, which is where an exported library has its artifact."""
    try:
        segments_at, _, segment_size, segment_count, *_ = _FILE_HEADER.unpack_from(image)
        segments = [_SEGMENT.unpack_from(image, segments_at + i * segment_size) for i in range(segment_count)]
    except (struct.error, OverflowError):
        segments = []
    spans = [(offset, offset + size) for kind, _, offset, _, _, size, _, _ in segments if kind == _PT_LOAD]
    if not spans or not image.startswith(b"\x7fELF") or any(end > len(image) for _, end in spans):
        raise ValueError(f"{name} is not a shared library, or is truncated")
    return image[slice(*max(spans))]
