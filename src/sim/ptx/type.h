#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "support/dtype.h"

namespace tileweave::sim {

enum class Space : uint8_t { Generic, Global, Shared, Local, Param, Const, Register };

/// A PTX type, such as `.s32` or `.bf16x2`.
struct Type {
  enum class Kind : uint8_t { Bits, Unsigned, Signed, Float, Predicate };

  Kind kind = Kind::Bits;
  uint8_t bits = 32;  // Of all packed elements together.
  uint8_t count = 1;
  Scalar format = Scalar::Float32;  // Of a float's elements.

  bool is_float() const { return kind == Kind::Float; }
  bool is_signed() const { return kind == Kind::Signed; }
  bool is(Scalar scalar) const { return is_float() && format == scalar; }
  uint32_t bytes() const { return (bits + 7U) / 8; }
  int element_bits() const { return bits / count; }
};

inline constexpr Type kB32{}, kB64{.bits = 64};

/// `name` has no leading dot.
std::optional<Type> parse_type(std::string_view name);
std::optional<Space> parse_space(std::string_view name);

/// The low `bits` bits of `value`, extended to 64.
constexpr uint64_t extend(uint64_t value, int bits, bool is_signed) {
  const int spare = 64 - bits;
  return is_signed ? static_cast<uint64_t>(static_cast<int64_t>(value << spare) >> spare) : value << spare >> spare;
}

}  // namespace tileweave::sim
