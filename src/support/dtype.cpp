#include "support/dtype.h"

#include <array>
#include <charconv>
#include <utility>

namespace tileweave {
namespace {

struct ScalarInfo {
  std::string_view name;
  int bits;
};

// In the order of the enumeration.
constexpr auto kScalars = std::to_array<ScalarInfo>({
    {"bool", 8},
    {"int4", 4},
    {"int8", 8},
    {"int16", 16},
    {"int32", 32},
    {"int64", 64},
    {"uint4", 4},
    {"uint8", 8},
    {"uint16", 16},
    {"uint32", 32},
    {"uint64", 64},
    {"float4_e2m1fn", 4},
    {"float8_e4m3", 8},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"float8_e8m0fnu", 8},
    {"float16", 16},
    {"bfloat16", 16},
    {"tfloat32", 32},
    {"float32", 32},
    {"float64", 64},
    {"float6_e2m3fn", 6},
    {"float6_e3m2fn", 6},
    {"float4_e2m1_unpacked", 8},
    {"float6_e2m3_unpacked", 8},
    {"float6_e3m2_unpacked", 8},
    {"handle", 64},
});
static_assert(kScalars.size() == static_cast<size_t>(Scalar::Handle) + 1);

constexpr auto kAliases = std::to_array<std::pair<std::string_view, Scalar>>({
    {"float", Scalar::Float32},
    {"int", Scalar::Int32},
    {"uint", Scalar::UInt32},
    {"half", Scalar::Float16},
    {"short", Scalar::Int16},
    {"double", Scalar::Float64},
    {"long", Scalar::Int64},
});

constexpr int kMaxLanes = 64;

std::optional<Scalar> parse_scalar(std::string_view name) {
  for (size_t i = 0; i < kScalars.size(); ++i) {
    if (kScalars[i].name == name) return static_cast<Scalar>(i);
  }
  for (const auto& [alias, scalar] : kAliases) {
    if (alias == name) return scalar;
  }
  return std::nullopt;
}

}  // namespace

int DType::scalar_bits() const { return kScalars[static_cast<size_t>(scalar)].bits; }

DType DType::packed() const {
  switch (scalar) {
    case Scalar::Float4E2M1Unpacked: return {Scalar::Float4E2M1, lanes};
    case Scalar::Float6E2M3Unpacked: return {Scalar::Float6E2M3, lanes};
    case Scalar::Float6E3M2Unpacked: return {Scalar::Float6E3M2, lanes};
    default: return *this;
  }
}

std::string to_text(DType type) {
  const std::string name(kScalars[static_cast<size_t>(type.scalar)].name);
  return type.lanes == 1 ? name : name + "x" + std::to_string(type.lanes);
}

std::optional<DType> parse_dtype(std::string_view name) {
  int lanes = 1;
  if (const size_t x = name.rfind('x'); x != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + x + 1, end, lanes);
    if (error != std::errc() || stop != end || lanes < 2 || lanes > kMaxLanes) return std::nullopt;
    name = name.substr(0, x);
  }
  const std::optional<Scalar> scalar = parse_scalar(name);
  if (!scalar || (lanes > 1 && DType{*scalar}.is_opaque())) return std::nullopt;
  return DType{*scalar, lanes};
}

}  // namespace tileweave
