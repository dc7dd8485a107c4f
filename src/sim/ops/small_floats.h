#pragma once

#include <cmath>
#include <cstdint>

/// The 6-bit and 4-bit floats, and the factors of block-scaled products.
namespace tileweave::sim {

/// A sign, an exponent and a mantissa, with no infinity and no NaN.
struct SmallFloat {
  int exponent_bits = 0, mantissa_bits = 0;

  int bits() const { return 1 + exponent_bits + mantissa_bits; }

  float decode(uint32_t code) const {
    const uint32_t one = 1U << mantissa_bits, exponent = code >> mantissa_bits & ((1U << exponent_bits) - 1);
    const uint32_t steps = exponent == 0 ? code % one : (one + code % one) << (exponent - 1);
    const float magnitude = static_cast<float>(steps) / static_cast<float>(one << ((1 << (exponent_bits - 1)) - 2));
    return (code >> (bits() - 1) & 1) != 0 ? -magnitude : magnitude;
  }

  /// Of a value that has a byte to itself. Four bits lie in the middle of it, and six at the low end.
  float decode_byte(uint8_t byte) const { return decode(bits() == 4 ? byte >> 2 : byte); }

  /// Of element `index` of values that lie bit against bit.
  float decode_packed(const uint8_t* packed, uint32_t index) const {
    const uint32_t first = index * bits(), last = first + bits() - 1;
    return decode((packed[first / 8] | packed[last / 8] << 8) >> first % 8);
  }
};

inline constexpr SmallFloat kE2M1{2, 1}, kE2M3{2, 3}, kE3M2{3, 2};

/// A factor of the type UE8M0, or else UE4M3.
inline double decode_factor(uint8_t byte, bool is_power_of_two) {
  if (is_power_of_two) return byte == 0xff ? std::nan("") : std::ldexp(1.0, byte - 127);
  return (byte & 0x7f) == 0x7f ? std::nan("") : SmallFloat{4, 3}.decode(byte & 0x7f);
}

}  // namespace tileweave::sim
