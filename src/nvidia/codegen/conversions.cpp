#include "nvidia/codegen/conversions.h"

#include <array>

#include "nvidia/codegen/software_floats.h"
#include "nvidia/codegen/values.h"
#include "support/error.h"
#include "support/number_formats.h"

namespace tileweave::codegen {
namespace {

using ir::CastMode;

constexpr int kFirstWithFloat8 = 89;
constexpr int kFirstWithDirectedBFloat16 = 90;
constexpr int kFirstWithNearestEvenTFloat32 = 90;

bool is_directed(CastMode mode) { return mode >= CastMode::TowardZero && mode <= CastMode::Down; }
bool is_default(CastMode mode) { return mode == CastMode::Default || mode == CastMode::NearestEven; }

std::string_view pick(CastMode mode, const std::array<std::string_view, 4>& nearest_zero_up_down) {
  return nearest_zero_up_down[is_directed(mode) ? static_cast<int>(mode) - static_cast<int>(CastMode::NearestEven) : 0];
}
std::string_view intrinsic_rounding(CastMode mode) { return pick(mode, {"rn", "rz", "ru", "rd"}); }
std::string_view ptx_rounding(CastMode mode) { return pick(mode, {"rn", "rz", "rp", "rm"}); }

std::string function_name(DType from, DType to, CastMode mode) {
  std::string name = format("{}_to_{}", short_name(from), short_name(to));
  if (is_directed(mode) || (mode == CastMode::NearestEven && !to.is_float())) {
    return format("{}_{}", name, intrinsic_rounding(mode));
  }
  return name + (mode == CastMode::Stochastic ? "_stochastic" : mode == CastMode::Unsaturated ? "_unsaturated" : "");
}

/// The type's part in names such as `__float2ll_rz`.
std::string_view intrinsic_name(DType type) {
  if (type.is_float()) return type == kFloat64 ? "double" : "float";
  if (type.bits() == 64) return type == kUInt64 ? "ull" : "ll";
  return type == kUInt32 ? "uint" : "int";
}

Code intrinsic(const Code& value, DType type, CastMode mode) {
  const std::string name =
      format("__{}2{}_{}", intrinsic_name(value.type), intrinsic_name(type), intrinsic_rounding(mode));
  return call(name, {value}, type);
}

bool has_float8_instructions(const Prelude& prelude, DType type) {
  const Scalar scalar = type.scalar;
  return prelude.has_capability(kFirstWithFloat8) &&
         (scalar == Scalar::Float8E4M3 || scalar == Scalar::Float8E4M3FN || scalar == Scalar::Float8E5M2);
}

bool has_pair_instruction(const Prelude& prelude, DType from, DType to, CastMode mode) {
  if (to.scalar == Scalar::Float16 && has_float8_instructions(prelude, from)) return true;
  if (from.scalar != Scalar::Float32) return false;
  if (has_float8_instructions(prelude, to)) return is_default(mode);
  return is_narrow_float(to) && to.scalar_bits() == 16 && (is_default(mode) || mode == CastMode::TowardZero);
}

Code convert_pair(Prelude& prelude, const Code& pair, DType to, CastMode mode) {
  const std::string name = function_name(pair.type, to, mode);
  if (pair.type.is_float8()) return instruction(prelude, name, "cvt.rn.f16x2." + short_name(pair.type), to, {pair});
  return prelude.call(name, to, {pair}, [&](const auto&) {
    const Code out{"result", register_type(to)};
    return format(
        "{} result;\nasm(\"cvt.{}{}.{}.f32 %0, %1, %2;\" : {} : \"f\"(a.lane[1]), \"f\"(a.lane[0]));\nreturn "
        "{{result}};",
        prelude.type(out.type), ptx_rounding(mode), to.is_float8() ? ".satfinite" : "", short_name(to),
        asm_operand(out, "="));
  });
}

Code widen(Prelude& prelude, const Code& value) {
  const DType from = value.type;
  const std::string name = function_name(from, kFloat32, CastMode::Default);
  if (from == kFloat16) return instruction(prelude, name, "cvt.f32.f16", kFloat32, {value});
  return prelude.call(name, kFloat32, {value}, [&](const std::vector<Code>& parameters) -> std::string {
    if (from == kBFloat16) return "return __uint_as_float((unsigned)a.bits << 16);";
    const Code bits = to_bits(prelude, parameters[0]);
    if (from.scalar == Scalar::Float8E5M2) {
      return format("return {};", widen(prelude, from_bits(prelude, infix(bits, "<<", number(8), kInt32), kFloat16)));
    }
    if (!has_float8_instructions(prelude, from)) return decoder_body(from);
    const Code pair = from_bits(prelude, bits, from.with_lanes(2));
    const Code halves = convert_pair(prelude, pair, kFloat16.with_lanes(2), CastMode::Default);
    return format("return {};", widen(prelude, slice(prelude, halves, 0)));
  });
}

Code narrow(Prelude& prelude, const std::vector<Code>& args, DType to, CastMode mode) {
  const std::string name = function_name(kFloat32, to, mode);
  const bool has_mode = to == kFloat16 || prelude.has_capability(kFirstWithDirectedBFloat16) ||
                        (mode != CastMode::Up && mode != CastMode::Down);
  if (to.bits() == 16 && mode != CastMode::Stochastic && has_mode) {
    return instruction(prelude, name, format("cvt.{}.{}.f32", ptx_rounding(mode), short_name(to)), to, args);
  }
  return prelude.call(name, to, args, [&](const std::vector<Code>& parameters) -> std::string {
    if (to.scalar == Scalar::TFloat32 && is_default(mode) && prelude.has_capability(kFirstWithNearestEvenTFloat32))
      return "unsigned bits;\nasm(\"cvt.rn.tf32.f32 %0, %1;\" : \"=r\"(bits) : \"f\"(a));\nreturn "
             "__uint_as_float(bits);";
    if (!has_float8_instructions(prelude, to) || !is_default(mode)) return encoder_body(prelude, to, mode);
    const Code pair = concatenate(prelude, {parameters[0], {"0.0f", kFloat32}});
    return format("return {};", slice(prelude, convert_pair(prelude, pair, to.with_lanes(2), mode), 0));
  });
}

/// A float32 whose last bit is set if it is inexact. Rounding that again gives what rounding `value` itself would.
Code round_to_odd(Prelude& prelude, const Code& value) {
  return prelude.call(format("{}_to_odd_f32", short_name(value.type)), kFloat32, {value}, [&](const auto& parameters) {
    return format("const float low = {};\nreturn __uint_as_float(__float_as_uint(low) | (({})low != a));",
                  intrinsic(parameters[0], kFloat32, CastMode::TowardZero), prelude.type(value.type));
  });
}

Code to_integer(Prelude& prelude, const Code& value, DType to, CastMode mode) {
  if (to.is_bool()) return infix(value, "!=", number(0), to);
  if (!value.type.is_float()) return c_cast(prelude, value, to);
  const bool rounds = mode == CastMode::NearestEven || is_directed(mode);
  const Code whole = intrinsic(value, to.bits() < 32 ? kInt32 : to, rounds ? mode : CastMode::TowardZero);
  return c_cast(prelude, whole, to);
}

Code convert_scalar(Prelude& prelude, std::vector<Code> args, DType to, CastMode mode) {
  Code& value = args[0];
  const bool fits_tfloat32 = is_narrow_float(value.type);
  if (is_narrow_float(value.type)) value = widen(prelude, value);
  if (fits_tfloat32 && to.scalar == Scalar::TFloat32) return {value.text, to, value.precedence, value.outermost};
  if (value.type.scalar == Scalar::TFloat32) value.type = kFloat32;
  if (value.type == to) return value;
  if (!to.is_float()) return to_integer(prelude, value, to, mode);
  const bool fits_float32 = value.type == kFloat32 || value.type.bits() < 32;
  if (to == kFloat32 || to == kFloat64) {
    const bool exact = fits_float32 || (to == kFloat64 && value.type.bits() < 64);
    return exact || !is_directed(mode) ? c_cast(prelude, value, to) : intrinsic(value, to, mode);
  }
  // An integer that float32 must round is beyond the range of most narrow types anyway.
  const bool rounds_once = fits_float32 || (value.type.is_int() && largest_finite(to.scalar) < 0x1p24);
  value = rounds_once ? c_cast(prelude, value, kFloat32) : round_to_odd(prelude, value);
  if (args.size() > 1) args[1] = c_cast(prelude, args[1], kUInt32);
  return narrow(prelude, args, to, mode);
}

Code convert_vector(Prelude& prelude, const std::vector<Code>& args, DType to, CastMode mode) {
  const DType from = args[0].type;
  const bool is_even = from.lanes % 2 == 0;
  const bool by_pairs = is_even && has_pair_instruction(prelude, from, to, mode);
  if (by_pairs && from.lanes == 2) return convert_pair(prelude, args[0], to, mode);
  // Widening is exact, so it costs nothing in accuracy to go by a type that has instructions for pairs.
  if (is_even && !by_pairs && args.size() == 1) {
    const DType via = has_float8_instructions(prelude, from) ? kFloat16 : kFloat32;
    if (via == kFloat16 || (from.scalar_bits() <= 16 && has_pair_instruction(prelude, via, to, mode))) {
      return convert(prelude, {convert(prelude, args, via.with_lanes(from.lanes))}, to, mode);
    }
  }
  const int step = by_pairs ? 2 : 1;
  const std::string name = function_name(from, to, mode) + (args.size() > 1 ? "_" + short_name(args[1].type) : "");
  return lanewise(prelude, name, to, args, step,
                  [&](const std::vector<Code>& parts) { return convert(prelude, parts, to.with_lanes(step), mode); });
}

}  // namespace

Code convert(Prelude& prelude, const std::vector<Code>& args, DType type, CastMode mode) {
  const DType from = args[0].type;
  if (from.lanes != type.lanes) {
    TW_INVARIANT(from.lanes == 1);
    return broadcast(prelude, convert(prelude, args, type.element(), mode), type.lanes);
  }
  if (short_name(from) == short_name(type)) return {args[0].text, type, args[0].precedence, args[0].outermost};
  return type.lanes == 1 ? convert_scalar(prelude, args, type, mode) : convert_vector(prelude, args, type, mode);
}

}  // namespace tileweave::codegen
