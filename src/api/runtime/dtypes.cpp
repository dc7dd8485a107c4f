#include "api/runtime/dtypes.h"

#include <array>

namespace tw::detail {
namespace {

using tileweave::Scalar;

/// In the order of `tw::DType`, whose numbers are compiled into users' programs.
constexpr std::array kScalars{Scalar::Bool,           Scalar::Int8,         Scalar::Int16,          Scalar::Int32,
                              Scalar::Int64,          Scalar::UInt8,        Scalar::UInt16,         Scalar::UInt32,
                              Scalar::UInt64,         Scalar::Float16,      Scalar::BFloat16,       Scalar::Float32,
                              Scalar::Float64,        Scalar::Float8E4M3FN, Scalar::Float8E4M3FNUZ, Scalar::Float8E5M2,
                              Scalar::Float8E5M2FNUZ, Scalar::Float8E8M0};

}  // namespace

tileweave::DType internal(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  if (index >= kScalars.size()) throw std::invalid_argument("there is no type number " + std::to_string(index));
  return {kScalars[index]};
}

std::optional<DType> exposed(tileweave::DType dtype) {
  for (size_t index = 0; index < kScalars.size(); ++index) {
    if (dtype == tileweave::DType{kScalars[index]}) return static_cast<DType>(index);
  }
  return std::nullopt;
}

}  // namespace tw::detail
