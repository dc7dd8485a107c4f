#include "sim/ptx/type.h"

#include <utility>

namespace tileweave::sim {

std::optional<Type> parse_type(std::string_view name) {
  using enum Type::Kind;
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"b32", {Bits, 32}},
      {"u32", {Unsigned, 32}},
      {"s32", {Signed, 32}},
      {"f32", {Float, 32}},
      {"b64", {Bits, 64}},
      {"u64", {Unsigned, 64}},
      {"s64", {Signed, 64}},
      {"b16", {Bits, 16}},
      {"u16", {Unsigned, 16}},
      {"s16", {Signed, 16}},
      {"b8", {Bits, 8}},
      {"u8", {Unsigned, 8}},
      {"s8", {Signed, 8}},
      {"u4", {Unsigned, 4}},
      {"s4", {Signed, 4}},
      {"pred", {Predicate, 1}},
      {"f64", {Float, 64, 1, Scalar::Float64}},
      {"tf32", {Float, 32, 1, Scalar::TFloat32}},
      {"f16", {Float, 16, 1, Scalar::Float16}},
      {"f16x2", {Float, 32, 2, Scalar::Float16}},
      {"bf16", {Float, 16, 1, Scalar::BFloat16}},
      {"bf16x2", {Float, 32, 2, Scalar::BFloat16}},
      {"e4m3", {Float, 8, 1, Scalar::Float8E4M3FN}},
      {"e4m3x2", {Float, 16, 2, Scalar::Float8E4M3FN}},
      {"e5m2", {Float, 8, 1, Scalar::Float8E5M2}},
      {"e5m2x2", {Float, 16, 2, Scalar::Float8E5M2}},
  };
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

std::optional<Space> parse_space(std::string_view name) {
  if (name == "global") return Space::Global;
  if (name == "shared" || name == "shared::cta" || name == "shared::cluster") return Space::Shared;
  if (name == "local") return Space::Local;
  if (name == "param" || name == "param::entry" || name == "param::func") return Space::Param;
  if (name == "const") return Space::Const;
  if (name == "reg") return Space::Register;
  return std::nullopt;
}

}  // namespace tileweave::sim
