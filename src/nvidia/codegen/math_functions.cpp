// The half of nvidia/codegen/operators.h that spells math functions.

#include <array>

#include "nvidia/codegen/conversions.h"
#include "nvidia/codegen/operators.h"
#include "nvidia/codegen/values.h"
#include "support/error.h"

namespace tileweave::codegen {
namespace {

using ir::MathFunction;
using ir::Op;

bool is_test(MathFunction function) { return function >= MathFunction::IsNan && function <= MathFunction::IsFinite; }
bool is_fast(MathFunction function) { return function >= MathFunction::FastExp && function <= MathFunction::FastTan; }
bool propagates_nan(MathFunction function) {
  return function == MathFunction::MinPropagatingNan || function == MathFunction::MaxPropagatingNan;
}

std::string_view ptx_rounding(Rounding rounding) {
  return std::to_array<std::string_view>({"rn", "rz", "rp", "rm"}).at(static_cast<size_t>(rounding));
}

/// The name of the function for doubles in CUDA's library.
std::string_view library_name(MathFunction function) {
  switch (function) {
    case MathFunction::Abs: return "fabs";
    case MathFunction::RoundEven: return "rint";
    case MathFunction::RoundAway: return "round";
    case MathFunction::FindFirstSet: return "ffs";
    case MathFunction::FindNthSet: return "fns";
    default: return name_of(function).substr(is_fast(function) ? 2 : 0);
  }
}

std::string function_name(MathFunction function, DType type, Rounding rounding) {
  const std::string name =
      format("{}{}_{}", is_fast(function) ? "fast_" : "", library_name(function), short_name(type));
  return takes_rounding(function) ? format("{}_{}", name, ptx_rounding(rounding)) : name;
}

/// The one instruction that computes the function for `type`, if it needs one or has one.
std::string instruction_for(const Prelude& prelude, MathFunction function, DType type, Rounding rounding) {
  const bool is_half = is_narrow_float(type) && type.scalar_bits() == 16 && type.lanes <= 2;
  const bool fuses = function == MathFunction::Fma || function == MathFunction::IeeeFma;
  if (is_half && fuses && rounding == Rounding::NearestEven) return "fma.rn." + short_name(type);
  if (propagates_nan(function) && (is_half || type == kFloat32)) {
    return format("{}.NaN.{}", name_of(function).substr(0, 3), short_name(type));
  }
  if (function == MathFunction::ClampSymmetric && (is_half || type == kFloat32) && prelude.has_capability(86)) {
    return "min.NaN.xorsign.abs." + short_name(type);
  }
  if (function == MathFunction::FastReciprocal && type == kFloat32) return "rcp.approx.ftz.f32";
  if (!takes_rounding(function) || (type != kFloat32 && type != kFloat64)) return "";
  constexpr auto kExact = std::to_array<std::string_view>({"add", "sub", "mul", "div", "fma", "sqrt", "rcp"});
  const size_t index = static_cast<size_t>(function) - static_cast<size_t>(MathFunction::IeeeAdd);
  return format("{}.{}.{}", kExact.at(index), ptx_rounding(rounding), short_name(type));
}

Code apply_to_integers(Prelude& prelude, MathFunction function, const std::vector<Code>& args) {
  const Code& x = args[0];
  const DType type = x.type;
  const bool is_wide = type.bits() == 64;
  switch (function) {
    case MathFunction::Abs:
      if (!type.is_signed_int()) return x;
      return c_cast(prelude, call(is_wide ? "llabs" : "abs", args, is_wide ? kInt64 : kInt32), type);
    case MathFunction::PopCount:
      return c_cast(prelude, call(is_wide ? "__popcll" : "__popc", {to_bits(prelude, x)}, kInt32), type);
    case MathFunction::CountLeadingZeros: {
      const Code zeros = call(is_wide ? "__clzll" : "__clz", {to_bits(prelude, x)}, kInt32);
      return c_cast(prelude, type.bits() < 32 ? infix(zeros, "-", number(32 - type.bits()), kInt32) : zeros, type);
    }
    case MathFunction::FindFirstSet:
      return c_cast(prelude, call(is_wide ? "__ffsll" : "__ffs", {to_bits(prelude, x)}, kInt32), type);
    case MathFunction::FindNthSet: return instruction(prelude, "find_nth_set", "fns.b32", type, args);
    case MathFunction::MinPropagatingNan: return apply(prelude, Op::Min, args);
    case MathFunction::MaxPropagatingNan: return apply(prelude, Op::Max, args);
    case MathFunction::Fma: return apply(prelude, Op::Add, {apply(prelude, Op::Mul, {x, args[1]}), args[2]});
    default: break;
  }
  if (function >= MathFunction::Floor && function <= MathFunction::RoundAway) return x;
  if (is_test(function)) return int_literal(prelude, kBool, function == MathFunction::IsFinite ? 1 : 0);
  throw CompileError({}, "T.{} takes floats, not {}", name_of(function), type);
}

Code apply_to_floats(Prelude& prelude, MathFunction function, const std::vector<Code>& args) {
  const DType type = args[0].type;
  const std::string_view suffix = type == kFloat64 ? "" : "f";
  const std::string name = function_name(function, type, Rounding::NearestEven);
  if (is_test(function)) return call(name_of(function), args, kBool);
  if (function == MathFunction::Sigmoid) {
    return prelude.call(name, type, args, [&](const auto&) { return format("return 1 / (1 + exp{}(-a));", suffix); });
  }
  if (propagates_nan(function)) {
    return prelude.call(name, type, args, [&](const auto&) {
      return format("return a != a ? a : b != b ? b : f{}(a, b);", name_of(function).substr(0, 3));
    });
  }
  if (function == MathFunction::ClampSymmetric) {
    return prelude.call(name, type, args, [&](const auto&) {
      return format("return a != a ? a : b != b ? b : copysign{}(fmin{}(fabs{}(a), fabs{}(b)), signbit(b) ? -a : a);",
                    suffix, suffix, suffix, suffix);
    });
  }
  if (function == MathFunction::Ldexp)
    return call(format("ldexp{}", suffix), {args[0], c_cast(prelude, args[1], kInt32)}, type);
  if (function == MathFunction::IeeeRsqrt) return call("__frsqrt_rn", args, type);
  if (counts_bits(function)) throw CompileError({}, "T.{} takes integers, not {}", name_of(function), type);
  return call(format("{}{}{}", is_fast(function) && type != kFloat64 ? "__" : "", library_name(function), suffix), args,
              type);
}

Code apply_through_float32(Prelude& prelude, MathFunction function, const std::vector<Code>& args, Rounding rounding) {
  const DType type = args[0].type;
  // A conversion would lose the sign of a NaN.
  if ((function == MathFunction::Abs || function == MathFunction::CopySign) && type.bits() == 16) {
    Code bits = infix(to_bits(prelude, args[0]), "&", {"0x7fff"}, kInt32);
    if (function == MathFunction::CopySign)
      bits = infix(bits, "|", infix(to_bits(prelude, args[1]), "&", {"0x8000"}, kInt32), kInt32);
    return from_bits(prelude, bits, type);
  }
  Code wide = apply(prelude, function, widened(prelude, args), rounding);
  if (is_test(function) || !is_narrow_float(type)) return wide;
  // Two roundings in one direction are the same as one.
  const auto mode = static_cast<ir::CastMode>(static_cast<int>(ir::CastMode::NearestEven) + static_cast<int>(rounding));
  return convert(prelude, {wide}, type, mode);
}

}  // namespace

Code apply(Prelude& prelude, MathFunction function, const std::vector<Code>& args, Rounding rounding) {
  const DType type = args[0].type;
  if (const std::string ptx = instruction_for(prelude, function, type, rounding); !ptx.empty()) {
    return instruction(prelude, function_name(function, type, rounding), ptx, type, args);
  }
  if (type.lanes > 1) {
    const bool by_pairs =
        type.lanes % 2 == 0 && !instruction_for(prelude, function, type.with_lanes(2), rounding).empty();
    return lanewise(prelude, function_name(function, type, rounding),
                    is_test(function) ? kBool.with_lanes(type.lanes) : type, args, by_pairs ? 2 : 1,
                    [&](const std::vector<Code>& parts) { return apply(prelude, function, parts, rounding); });
  }
  if (!type.is_float()) return apply_to_integers(prelude, function, args);
  if (type == kFloat32 || type == kFloat64) return apply_to_floats(prelude, function, args);
  Code result = apply_through_float32(prelude, function, args, rounding);
  if (!is_test(function)) result.type = type;
  return result;
}

}  // namespace tileweave::codegen
