"""The report as lists, dicts, strings and numbers. docs/explain.md lists the keys."""

from __future__ import annotations

import dataclasses
from typing import Any

from ... import _core
from ._verdict import Work

# Raised when a key goes or changes its meaning, and not when one is added.
VERSION = 1


def to_dict(report: _core.Report, work: Work) -> dict[str, Any]:
    return {
        "version": VERSION,
        "name": report.name,
        "arch": report.arch,
        "parameters": list(report.parameters),
        "work": dataclasses.asdict(work),
        "kernels": [_kernel(kernel) for kernel in report.kernels],
    }


def _fields(record: Any, *names: str) -> dict[str, Any]:
    fields = {name: getattr(record, name) for name in names}
    for file, line, _ in record.at.frames[-1:] or [("", 0, "")] if hasattr(record, "at") else ():
        fields |= {"file": file, "line": line}
    return fields


def _kernel(kernel: _core.KernelReport) -> dict[str, Any]:
    assembled = kernel.assembled
    return {
        **_fields(kernel, "grid", "threads", "shared_bytes", "blocks_per_sm", "instructions"),
        "registers": assembled.registers,
        "spill_bytes": assembled.spill_bytes,
        "local_bytes": assembled.stack_bytes,
        "wgmma_serialized": bool(assembled.why_wgmma_is_serial),
        "roles": [_fields(role, "name", "first_thread", "threads", "registers") for role in kernel.roles],
        "pipelines": [_fields(each, "buffers", "slots", "slot_bytes", "by_producer") for each in kernel.pipelines],
        "shared_buffers": [
            _fields(buffer, "name", "dtype", "shape", "layout", "offset", "bytes", "slots")
            for buffer in kernel.shared_buffers
        ],
        "accesses": [_fields(each, "buffer", "instruction", "is_shared", "bytes", "ways") for each in kernel.accesses],
        "remarks": [{"kind": remark.kind.name, **_fields(remark, "text", "help")} for remark in kernel.remarks],
    }
