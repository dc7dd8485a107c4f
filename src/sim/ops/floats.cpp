#include "sim/ops/floats.h"

#include <cmath>

namespace tileweave::sim {
namespace {

double flushed(Type type, double value) {
  const double smallest_normal = type.is(Scalar::Float16) ? 0x1p-14 : type.is(Scalar::Float64) ? 0x1p-1022 : 0x1p-126;
  return std::fabs(value) < smallest_normal ? std::copysign(0.0, value) : value;
}

double exact_value(Scalar format, uint64_t bits) {
  switch (format) {
    case Scalar::Float64: return std::bit_cast<double>(bits);
    case Scalar::Float32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case Scalar::Float16: return half_to_float(bits);
    case Scalar::BFloat16: return bfloat_to_float(bits);
    default: return decode_float(format, bits);
  }
}

}  // namespace

double read_float(Type type, uint64_t bits, int element, bool flush) {
  const int width = type.element_bits();
  const double value = exact_value(type.format, extend(bits >> (element * width), width, false));
  return flush ? flushed(type, value) : value;
}

uint64_t write_float(Type type, double value, const FloatResult& modifiers) {
  if (modifiers.saturate) value = value > 0 ? std::min(value, 1.0) : 0.0;
  if (modifiers.relu && value <= 0) value = 0;
  if (type.is(Scalar::Float64)) return std::bit_cast<uint64_t>(modifiers.flush ? flushed(type, value) : value);
  const int width = type.element_bits();
  const uint64_t sign = uint64_t{1} << (width - 1);
  if (std::isnan(value)) return type.is(Scalar::TFloat32) ? 0x7fffe000 : sign - 1;
  const bool is_host_rounding = type.is(Scalar::Float32) && modifiers.rounding == Rounding::NearestEven;
  const uint64_t bits = is_host_rounding ? std::bit_cast<uint32_t>(static_cast<float>(value))
                                         : encode_float(type.format, value, modifiers.rounding, modifiers.finite);
  return modifiers.flush && flushed(type, exact_value(type.format, bits)) == 0 ? bits & sign : bits;
}

}  // namespace tileweave::sim
