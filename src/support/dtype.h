#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tileweave {

/// Artifacts store these by name, so the order is free to change.
enum class Scalar : uint8_t {
  Bool,
  Int4,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt4,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float4E2M1,
  Float8E4M3,  // The bits of Float8E4M3FN, under the older name that accepts more kinds of argument.
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  Float8E8M0,
  Float16,
  BFloat16,
  TFloat32,
  Float32,
  Float64,
  Float6E2M3,  // This and the next four have no values in a kernel; see `DType::is_opaque`.
  Float6E3M2,
  Float4E2M1Unpacked,
  Float6E2M3Unpacked,
  Float6E3M2Unpacked,
  Handle,  // An untyped 64-bit address.
};

/// The type of a value: a scalar, or a short vector of them.
struct DType {
  Scalar scalar = Scalar::Int32;
  int lanes = 1;

  /// Storage bits of one lane; a bool takes 8.
  int scalar_bits() const;
  int bits() const { return scalar_bits() * lanes; }
  /// Storage for `count` values, rounded up to whole bytes.
  int64_t bytes(int64_t count = 1) const { return (count * bits() + 7) / 8; }

  bool is_bool() const { return scalar == Scalar::Bool; }
  bool is_signed_int() const { return scalar >= Scalar::Int4 && scalar <= Scalar::Int64; }
  bool is_unsigned_int() const { return scalar >= Scalar::UInt4 && scalar <= Scalar::UInt64; }
  bool is_int() const { return is_signed_int() || is_unsigned_int(); }
  bool is_float() const { return scalar >= Scalar::Float4E2M1 && scalar <= Scalar::Float64; }
  bool is_float8() const { return is_float() && scalar_bits() == 8; }
  bool is_handle() const { return scalar == Scalar::Handle; }
  /// Only TMA and gemms in tensor memory can use it, so it counts as neither a float nor an integer.
  bool is_opaque() const { return scalar >= Scalar::Float6E2M3 && scalar <= Scalar::Float6E3M2Unpacked; }
  /// Each 16 elements take 16 bytes, at whose start they lie bit against bit. Only shared tiles are like that.
  bool is_unpacked() const { return scalar >= Scalar::Float4E2M1Unpacked && scalar <= Scalar::Float6E3M2Unpacked; }
  /// Floats that take a byte each in a tile. Tensor cores multiply any two of them.
  bool is_byte_float() const { return is_float8() || is_unpacked(); }
  /// Of an unpacked type, the one whose elements it holds. Otherwise the type itself.
  DType packed() const;

  DType with_lanes(int count) const { return {scalar, count}; }
  DType element() const { return {scalar, 1}; }
  bool operator==(const DType&) const = default;
};

inline constexpr DType kBool{Scalar::Bool}, kInt8{Scalar::Int8}, kInt32{Scalar::Int32}, kInt64{Scalar::Int64},
    kUInt8{Scalar::UInt8}, kUInt16{Scalar::UInt16}, kUInt32{Scalar::UInt32}, kUInt64{Scalar::UInt64},
    kFloat16{Scalar::Float16}, kBFloat16{Scalar::BFloat16}, kFloat32{Scalar::Float32}, kFloat64{Scalar::Float64},
    kHandle{Scalar::Handle};

/// TMA unpacks rows of this many elements at a time, from a tensor whose rows are aligned to this many bytes.
inline constexpr int kUnpackedRow = 128, kUnpackedSourceAlignment = 32;

/// The language's name for the type, such as `float16` or `bfloat16x2`.
std::string to_text(DType type);

/// The inverse of `to_text`; also takes the aliases `float`, `int`, `uint`, `half`, `short`, `double` and `long`.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace tileweave
