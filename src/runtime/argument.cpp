#include "runtime/argument.h"

#include <bit>

#include "support/number_formats.h"
#include "support/text.h"

namespace tileweave::runtime {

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
    case Scalar::Float8E4M3: return actual.scalar == Scalar::Float8E4M3FN || actual.scalar == Scalar::Float8E4M3FNUZ;
    case Scalar::Float8E5M2: return actual.scalar == Scalar::Float8E5M2FNUZ;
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
  const auto* integer = std::get_if<int64_t>(&argument);
  if (!declared.is_float()) {
    if (integer == nullptr || !fits(declared, *integer)) return std::nullopt;
    return static_cast<uint64_t>(*integer);
  }
  const auto* real = std::get_if<double>(&argument);
  if (real == nullptr && integer == nullptr) return std::nullopt;
  const double value = real != nullptr ? *real : static_cast<double>(*integer);
  if (declared.scalar_bits() == 64) return std::bit_cast<uint64_t>(value);
  if (declared.scalar_bits() == 32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return encode_float(declared.scalar, value);
}

std::string describe(const Argument& argument) {
  if (const auto* integer = std::get_if<int64_t>(&argument)) return format("the integer {}", *integer);
  if (const auto* real = std::get_if<double>(&argument)) return format("the float {}", *real);
  if (std::holds_alternative<TensorView>(argument)) return "a tensor";
  if (std::holds_alternative<void*>(argument)) return "a pointer";
  return std::holds_alternative<NoneArgument>(argument) ? "None" : "neither a tensor nor a number";
}

}  // namespace tileweave::runtime
