#include "runtime/argument.h"

#include <bit>
#include <cmath>

#include "support/number_formats.h"
#include "support/text.h"

namespace tileweave::runtime {
namespace {

std::optional<uint64_t> integer_bits(DType declared, const Argument& argument) {
  if (const auto* integer = std::get_if<int64_t>(&argument)) {
    return fits(declared, *integer) ? std::optional(static_cast<uint64_t>(*integer)) : std::nullopt;
  }
  if (declared.scalar != Scalar::UInt64) return std::nullopt;
  if (const auto* large = std::get_if<uint64_t>(&argument)) return *large;
  if (const auto* pointer = std::get_if<void*>(&argument)) return reinterpret_cast<uint64_t>(*pointer);
  return std::nullopt;
}

std::optional<double> as_real(const Argument& argument) {
  if (const auto* real = std::get_if<double>(&argument)) return *real;
  if (const auto* integer = std::get_if<int64_t>(&argument)) return static_cast<double>(*integer);
  if (const auto* large = std::get_if<uint64_t>(&argument)) return static_cast<double>(*large);
  return std::nullopt;
}

/// A value may be rounded, but must keep its sign, and stay finite, infinite or NaN as it was.
std::optional<uint64_t> float_bits(DType declared, double value) {
  if (declared.scalar_bits() == 64) return std::bit_cast<uint64_t>(value);
  if (declared.scalar_bits() == 32) {
    const auto rounded = static_cast<float>(value);
    return std::isinf(rounded) == std::isinf(value) ? std::optional(std::bit_cast<uint32_t>(rounded)) : std::nullopt;
  }
  const uint64_t bits = encode_float(declared.scalar, value);
  const double rounded = decode_float(declared.scalar, bits);
  const bool is_same_kind = std::isnan(rounded) == std::isnan(value) && std::isinf(rounded) == std::isinf(value);
  // float4 saturates, and e8m0 drops the sign.
  const bool is_clamped = declared.scalar_bits() == 4 && std::abs(value) > largest_finite(declared.scalar);
  const bool is_flipped = value < 0 && rounded > 0;
  return is_same_kind && !is_clamped && !is_flipped ? std::optional(bits) : std::nullopt;
}

}  // namespace

int64_t stride_of(const TensorView& tensor, size_t axis) {
  if (!tensor.strides.empty()) return tensor.strides[axis];
  int64_t stride = 1;
  for (const int64_t extent : tensor.shape.subspan(axis + 1)) stride *= extent;
  return stride;
}

std::string to_text(Place place) {
  if (place.kind == Place::Kind::Cuda) return format("cuda:{}", place.index);
  return place.kind == Place::Kind::Host ? "cpu" : "a device of another kind";
}

bool accepts(DType declared, DType actual) {
  if (declared.bits() == 4) return actual.bits() % 4 == 0;
  if (declared.scalar_bits() == 4 && declared.bits() == actual.bits()) return true;
  if (declared.lanes != actual.lanes) return false;
  if (declared.scalar == actual.scalar) return true;
  switch (declared.scalar) {
    case Scalar::Float8E4M3: return actual.scalar == Scalar::Float8E4M3FN;
    case Scalar::Bool: return actual.scalar == Scalar::Int8 || actual.scalar == Scalar::UInt8;
    case Scalar::TFloat32: return actual.scalar == Scalar::Float32;
    case Scalar::Handle: return actual.scalar == Scalar::Int64 || actual.scalar == Scalar::UInt64;
    default: return false;
  }
}

DType storage_type(DType declared) {
  if (declared.bits() == 4) return declared.is_float() ? declared.with_lanes(2) : kInt8;
  switch (declared.scalar) {
    case Scalar::Float8E4M3: return {Scalar::Float8E4M3FN, declared.lanes};
    case Scalar::TFloat32: return kFloat32.with_lanes(declared.lanes);
    case Scalar::Handle: return kInt64.with_lanes(declared.lanes);
    default: return declared;
  }
}

bool fits(DType type, int64_t value) {
  if (type.is_bool()) return value == 0 || value == 1;
  const int bits = type.scalar_bits();
  if (type.is_unsigned_int()) return value >= 0 && (bits == 64 || (value >> bits) == 0);
  return bits == 64 || (value >> (bits - 1)) == 0 || (value >> (bits - 1)) == -1;
}

std::optional<uint64_t> scalar_bits(DType declared, const Argument& argument) {
  if (!declared.is_float()) return integer_bits(declared, argument);
  const std::optional<double> value = as_real(argument);
  return value ? float_bits(declared, *value) : std::nullopt;
}

std::string describe(const Argument& argument) {
  if (const auto* integer = std::get_if<int64_t>(&argument)) return format("the integer {}", *integer);
  if (const auto* large = std::get_if<uint64_t>(&argument)) return format("the integer {}", *large);
  if (const auto* real = std::get_if<double>(&argument)) return format("the float {}", *real);
  if (std::holds_alternative<TensorView>(argument)) return "a tensor";
  if (std::holds_alternative<void*>(argument)) return "a pointer";
  return std::holds_alternative<NoneArgument>(argument) ? "None" : "neither a tensor nor a number";
}

}  // namespace tileweave::runtime
