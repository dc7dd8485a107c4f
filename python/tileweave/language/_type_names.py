"""The types that `T` names. Vector types such as `float32x4` are looked up on demand."""

from __future__ import annotations

from ._dtypes import DType as dtype
from ._values import Expr as PrimExpr

__all__ = [
    "PrimExpr",
    "bfloat16",
    "bool",
    "double",
    "dtype",
    "float",
    "float4_e2m1_unpacked",
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e4m3",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "half",
    "handle",
    "int",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "long",
    "ptr",
    "short",
    "tfloat32",
    "uint",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

bool = dtype("bool")
int4 = dtype("int4")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
uint4 = dtype("uint4")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
float4_e2m1fn = dtype("float4_e2m1fn")
float4_e2m1_unpacked = dtype("float4_e2m1_unpacked")
float6_e2m3fn = dtype("float6_e2m3fn")
float6_e3m2fn = dtype("float6_e3m2fn")
float8_e4m3 = dtype("float8_e4m3")
float8_e4m3fn = dtype("float8_e4m3fn")
float8_e4m3fnuz = dtype("float8_e4m3fnuz")
float8_e5m2 = dtype("float8_e5m2")
float8_e5m2fnuz = dtype("float8_e5m2fnuz")
float8_e8m0fnu = dtype("float8_e8m0fnu")
float16 = dtype("float16")
bfloat16 = dtype("bfloat16")
tfloat32 = dtype("tfloat32")
float32 = dtype("float32")
float64 = dtype("float64")
handle = dtype("handle")
ptr = dtype("ptr")
short = dtype("short")
int = dtype("int")
uint = dtype("uint")
long = dtype("long")
half = dtype("half")
float = dtype("float")
double = dtype("double")
