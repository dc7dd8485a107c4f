#include "ir/math_function.h"

#include <array>

#include "support/error.h"

namespace tileweave::ir {
namespace {

struct MathInfo {
  std::string_view name;
  int operands;
};

// In the order of the enumeration.
constexpr auto kFunctions = std::to_array<MathInfo>({
    {"abs", 1},       {"exp", 1},         {"exp2", 1},      {"exp10", 1},     {"log", 1},        {"log2", 1},
    {"log10", 1},     {"log1p", 1},       {"sqrt", 1},      {"rsqrt", 1},     {"sin", 1},        {"cos", 1},
    {"tan", 1},       {"sinh", 1},        {"cosh", 1},      {"tanh", 1},      {"asin", 1},       {"acos", 1},
    {"atan", 1},      {"asinh", 1},       {"acosh", 1},     {"atanh", 1},     {"erf", 1},        {"sigmoid", 1},
    {"floor", 1},     {"ceil", 1},        {"trunc", 1},     {"nearbyint", 1}, {"round_away", 1}, {"fmod", 2},
    {"copysign", 2},  {"pow", 2},         {"atan2", 2},     {"hypot", 2},     {"ldexp", 2},      {"clamp_symmetric", 2},
    {"fma", 3},       {"min_nan", 2},     {"max_nan", 2},   {"isnan", 1},     {"isinf", 1},      {"isfinite", 1},
    {"popcount", 1},  {"clz", 1},         {"__ffs", 1},     {"__fns", 3},     {"__exp", 1},      {"__exp10", 1},
    {"__log", 1},     {"__log2", 1},      {"__log10", 1},   {"__sin", 1},     {"__cos", 1},      {"__tan", 1},
    {"fast_rcp", 1},  {"ieee_frsqrt", 1}, {"ieee_add", 2},  {"ieee_sub", 2},  {"ieee_mul", 2},   {"ieee_fdiv", 2},
    {"ieee_fmaf", 3}, {"ieee_fsqrt", 1},  {"ieee_frcp", 1},
});
static_assert(kFunctions.size() == static_cast<size_t>(MathFunction::IeeeReciprocal) + 1);

}  // namespace

std::string_view name_of(MathFunction function) { return kFunctions[static_cast<size_t>(function)].name; }

std::optional<MathFunction> math_function_named(std::string_view name) {
  for (size_t i = 0; i < kFunctions.size(); ++i) {
    if (kFunctions[i].name == name) return static_cast<MathFunction>(i);
  }
  return std::nullopt;
}

int operand_count(MathFunction function) { return kFunctions[static_cast<size_t>(function)].operands; }

bool takes_rounding(MathFunction function) { return function >= MathFunction::IeeeAdd; }

bool counts_bits(MathFunction function) {
  return function >= MathFunction::PopCount && function <= MathFunction::FindNthSet;
}

Expr math(MathFunction function, std::vector<Expr> args) {
  TW_INVARIANT(static_cast<int>(args.size()) == operand_count(function) + (takes_rounding(function) ? 1 : 0));
  const bool is_test = function >= MathFunction::IsNan && function <= MathFunction::IsFinite;
  const DType type = is_test ? kBool.with_lanes(args[0]->type.lanes) : args[0]->type;
  return Expr({.op = Op::Math, .type = type, .args = std::move(args), .int_value = static_cast<int64_t>(function)});
}

}  // namespace tileweave::ir
