#include "support/number_formats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace tileweave {
namespace {

/// Which bit patterns are not finite numbers.
enum class Specials : uint8_t { Ieee, NanIsAllOnes, NanIsNegativeZero, None };

struct Format {
  int exponent_bits, mantissa_bits, bias;
  Specials specials;

  /// The one format without a mantissa also has no sign, zero or subnormals.
  bool is_exponent_only() const { return mantissa_bits == 0; }
  uint64_t sign_bit() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
  uint64_t all_ones() const { return sign_bit() - 1; }
  uint64_t infinity() const { return all_ones() >> mantissa_bits << mantissa_bits; }
  uint64_t nan() const { return specials == Specials::NanIsNegativeZero ? sign_bit() : all_ones(); }
  uint64_t largest() const {
    if (specials == Specials::Ieee) return infinity() - 1;
    return specials == Specials::NanIsAllOnes ? all_ones() - 1 : all_ones();
  }
};

constexpr int kDoubleMantissaBits = 52;
constexpr int kDoubleBias = 1023;
constexpr int kTFloat32Padding = 13;

Format format_of(Scalar scalar) {
  switch (scalar) {
    case Scalar::Float4E2M1: return {2, 1, 1, Specials::None};
    case Scalar::Float6E2M3: return {2, 3, 1, Specials::None};
    case Scalar::Float6E3M2: return {3, 2, 3, Specials::None};
    case Scalar::Float8E4M3:
    case Scalar::Float8E4M3FN: return {4, 3, 7, Specials::NanIsAllOnes};
    case Scalar::Float8E4M3FNUZ: return {4, 3, 8, Specials::NanIsNegativeZero};
    case Scalar::Float8E5M2: return {5, 2, 15, Specials::Ieee};
    case Scalar::Float8E5M2FNUZ: return {5, 2, 16, Specials::NanIsNegativeZero};
    case Scalar::Float8E8M0: return {8, 0, 127, Specials::NanIsAllOnes};
    case Scalar::Float16: return {5, 10, 15, Specials::Ieee};
    case Scalar::BFloat16: return {8, 7, 127, Specials::Ieee};
    case Scalar::TFloat32: return {8, 10, 127, Specials::Ieee};
    default: TW_INVARIANT(scalar == Scalar::Float32); return {8, 23, 127, Specials::Ieee};
  }
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kDoubleBias) << kDoubleMantissaBits);
}

double decode_magnitude(const Format& format, uint64_t magnitude) {
  if (magnitude > format.largest()) {
    const bool infinite = format.specials == Specials::Ieee && magnitude == format.infinity();
    return infinite ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  }
  const auto exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  if (format.is_exponent_only()) return power_of_two(exponent - format.bias);
  const uint64_t hidden_bit = uint64_t{1} << format.mantissa_bits;
  const uint64_t significand = exponent == 0 ? magnitude : (magnitude & (hidden_bit - 1)) | hidden_bit;
  return static_cast<double>(significand) * power_of_two(std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

bool rounds_toward_zero(Rounding rounding, bool negative) {
  return rounding == Rounding::TowardZero || rounding == (negative ? Rounding::Up : Rounding::Down);
}

/// `value / 2^shift`, rounded.
uint64_t shift_and_round(uint64_t value, int shift, Rounding rounding, bool negative) {
  shift = std::min(shift, 63);
  const uint64_t kept = value >> shift;
  const uint64_t rest = value - (kept << shift);
  const uint64_t half = uint64_t{1} << (shift - 1);
  if (rest == 0 || rounds_toward_zero(rounding, negative)) return kept;
  if (rounding == Rounding::NearestEven) return kept + (rest + (kept & 1) > half ? 1 : 0);
  if (rounding == Rounding::NearestAway) return kept + (rest >= half ? 1 : 0);
  return kept + 1;
}

/// The pattern that a finite `value` would have if the exponent field had no upper end.
uint64_t round_magnitude(const Format& format, double value, Rounding rounding, bool negative) {
  constexpr uint64_t kHiddenBit = uint64_t{1} << kDoubleMantissaBits;
  const auto bits = std::bit_cast<uint64_t>(std::fabs(value));
  const auto field = static_cast<int>(bits >> kDoubleMantissaBits);
  const uint64_t significand = field == 0 ? bits : (bits & (kHiddenBit - 1)) | kHiddenBit;
  const int exponent = field - kDoubleBias + format.bias;
  if (format.is_exponent_only()) {
    return exponent < 0 ? 0 : exponent - 1 + shift_and_round(significand, kDoubleMantissaBits, rounding, negative);
  }
  const int subnormal_shift = std::max(1 - exponent, 0);
  const int shift = kDoubleMantissaBits - format.mantissa_bits + subnormal_shift;
  // The hidden bit, and any carry out of the mantissa, add to the exponent field.
  return (static_cast<uint64_t>(exponent + subnormal_shift - 1) << format.mantissa_bits) +
         shift_and_round(significand, shift, rounding, negative);
}

uint64_t encode(const Format& format, double value, Rounding rounding, bool saturate) {
  if (std::isnan(value)) return format.nan();
  const bool negative = std::signbit(value) && !format.is_exponent_only();
  const uint64_t sign = negative ? format.sign_bit() : 0;
  const uint64_t magnitude = round_magnitude(format, value, rounding, negative);
  if (magnitude == 0 && format.specials == Specials::NanIsNegativeZero) return 0;
  if (magnitude <= format.largest()) return sign | magnitude;
  const bool stays_finite = std::isfinite(value) && rounds_toward_zero(rounding, negative);
  if (saturate || stays_finite || format.specials == Specials::None) return sign | format.largest();
  return format.specials == Specials::Ieee ? sign | format.infinity() : format.nan();
}

}  // namespace

double decode_float(Scalar format, uint64_t bits) {
  if (format == Scalar::Float64) return std::bit_cast<double>(bits);
  if (format == Scalar::Float32 || format == Scalar::TFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const Format layout = format_of(format);
  const uint64_t magnitude = bits & layout.all_ones();
  const bool negative = (bits & layout.sign_bit()) != 0 && !layout.is_exponent_only();
  if (negative && magnitude == 0 && layout.specials == Specials::NanIsNegativeZero) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  const double value = decode_magnitude(layout, magnitude);
  return negative ? -value : value;
}

uint64_t encode_float(Scalar format, double value, Rounding rounding, bool saturate) {
  if (format == Scalar::Float64) {
    return std::bit_cast<uint64_t>(saturate && std::isinf(value) ? std::copysign(largest_finite(format), value)
                                                                 : value);
  }
  const uint64_t bits = encode(format_of(format), value, rounding, saturate);
  return format == Scalar::TFloat32 ? bits << kTFloat32Padding : bits;
}

double largest_finite(Scalar format) {
  if (format == Scalar::Float64) return std::numeric_limits<double>::max();
  const Format layout = format_of(format);
  return decode_magnitude(layout, layout.largest());
}

}  // namespace tileweave
