#pragma once

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cstdint>

#include "sim/program.h"

/// Floating-point values as the GPU reads and writes them.
namespace tileweave::sim {

/// Without branches, so that loops over it vectorise.
inline float half_to_float(uint32_t bits) {
  const uint32_t shifted = (bits & 0x7fff) << 13;
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(shifted + (113 << 23)) - 0x1p-14F);
  const uint32_t normal = shifted + (shifted >= 31 << 23 ? 224 << 23 : 112 << 23);
  return std::bit_cast<float>((shifted < 1 << 23 ? subnormal : normal) | (bits & 0x8000) << 16);
}

inline float bfloat_to_float(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

/// Rounds to nearest even.
inline uint32_t float_to_half(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  // Adding 0.5 leaves a unit in the last place of 2^-24, which is that of a subnormal half.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
  const uint32_t normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t finite = magnitude < 113 << 23 ? subnormal : std::min(normal, 0x7c00U);
  return magnitude > 0x7f800000 ? 0x7fff : finite | (bits >> 16 & 0x8000);
}

inline uint32_t float_to_bfloat(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// Element `element` of a value of the float type `type`. With `flush`, subnormals read as zero.
double read_float(Type type, uint64_t bits, int element = 0, bool flush = false);

struct FloatResult {
  Rounding rounding = Rounding::NearestEven;
  bool flush = false;
  bool saturate = false;  // To [0, 1].
  bool relu = false;
  bool finite = false;
};

inline FloatResult result_modifiers(const Instruction& instruction) {
  return {instruction.rounding, instruction.flush_subnormals, instruction.saturate, instruction.relu};
}

/// The bits of one element of `type`.
uint64_t write_float(Type type, double value, const FloatResult& modifiers = {});

/// Makes the host round as an instruction does, for as long as it lives.
class HostRounding {
 public:
  explicit HostRounding(Rounding rounding) : changed_(rounding != Rounding::NearestEven) {
    if (!changed_) return;
    std::fesetround(rounding == Rounding::Up ? FE_UPWARD : rounding == Rounding::Down ? FE_DOWNWARD : FE_TOWARDZERO);
  }
  ~HostRounding() {
    if (changed_) std::fesetround(FE_TONEAREST);
  }
  HostRounding(const HostRounding&) = delete;
  HostRounding& operator=(const HostRounding&) = delete;

 private:
  bool changed_;
};

}  // namespace tileweave::sim
