#include "nvidia/codegen/operators.h"

#include <array>

#include "nvidia/codegen/conversions.h"
#include "nvidia/codegen/values.h"
#include "support/error.h"

namespace tileweave::codegen {
namespace {

using ir::Op;

constexpr int kFirstWithBFloat16Arithmetic = 90;

struct Spelling {
  std::string_view name, symbol;
};

// In the order of the enumeration, from `Add`.
constexpr auto kOperators = std::to_array<Spelling>({
    {"add", "+"},         {"sub", "-"},          {"mul", "*"},       {"div", "/"},        {"floor_div", "/"},
    {"floor_mod", "%"},   {"trunc_div", "/"},    {"trunc_mod", "%"}, {"min", ""},         {"max", ""},
    {"neg", "-"},         {"bit_and", "&"},      {"bit_or", "|"},    {"bit_xor", "^"},    {"bit_not", "~"},
    {"shift_left", "<<"}, {"shift_right", ">>"}, {"equal", "=="},    {"not_equal", "!="}, {"less", "<"},
    {"less_equal", "<="}, {"both", "&&"},        {"either", "||"},   {"negation", "!"},   {"select", ""},
});
static_assert(kOperators.size() == static_cast<size_t>(Op::Select) - static_cast<size_t>(Op::Add) + 1);

const Spelling& spelling_of(Op op) { return kOperators.at(static_cast<size_t>(op) - static_cast<size_t>(Op::Add)); }
bool is_comparison(Op op) { return op >= Op::Equal && op <= Op::LessEqual; }
std::string function_name(Op op, DType type) { return format("{}_{}", spelling_of(op).name, short_name(type)); }

/// The instruction for a 16-bit float or a pair of them, if there is one. Naming the rounding keeps it from being
/// fused.
std::string half_instruction(const Prelude& prelude, Op op, DType type) {
  if (!is_narrow_float(type) || type.scalar_bits() != 16) return "";
  if (op == Op::Min || op == Op::Max) return format("{}.{}", spelling_of(op).name, short_name(type));
  const bool exists = type.scalar == Scalar::Float16 || prelude.has_capability(kFirstWithBFloat16Arithmetic);
  return op <= Op::Mul && exists ? format("{}.rn.{}", spelling_of(op).name, short_name(type)) : "";
}

Code floor_division(Prelude& prelude, Op op, const std::vector<Code>& args, DType type) {
  const std::vector<Code> operands{{args[0].text, type}, {args[1].text, type}};
  return prelude.call(function_name(op, type), type, operands, [&](const auto&) {
    return op == Op::FloorDiv ? "return a / b - (a % b != 0 && (a ^ b) < 0);"
                              : "return a % b + (a % b != 0 && (a ^ b) < 0 ? b : 0);";
  });
}

/// A signed minimum or maximum as an unsigned one, and a comparison as inline PTX. See assembler_faults.h.
std::optional<Code> disguised(Prelude& prelude, Op op, const std::vector<Code>& args) {
  const DType type = args[0].type;
  const bool is_extremum = (op == Op::Min || op == Op::Max) && prelude.disguise() >= Disguise::Extrema;
  const bool is_order = (op == Op::Less || op == Op::LessEqual) && prelude.disguise() >= Disguise::Comparisons;
  if (!type.is_signed_int() || type.bits() > 32 || !(is_extremum || is_order)) return std::nullopt;
  return prelude.call(function_name(op, type), is_order ? kBool : type, args, [&](const auto&) -> std::string {
    if (is_extremum) {
      return format(
          "unsigned chosen;\n"
          R"(asm("{}.u32 %0, %1, %2;" : "=r"(chosen) : "r"(a ^ 0x80000000u), "r"(b ^ 0x80000000u));)"
          "\nreturn chosen ^ 0x80000000u;",
          op == Op::Min ? "min" : "max");
    }
    return format(
        "int holds;\n"
        R"(asm("set.{}.s32.s32 %0, %1, %2;" : "=r"(holds) : "r"((int)a), "r"((int)b));)"
        "\nreturn holds;",
        op == Op::Less ? "lt" : "le");
  });
}

Code apply_to_integers(Prelude& prelude, Op op, std::vector<Code> args) {
  const DType type = args[0].type;
  // C++ promotes narrow operands to int, where a product of two uint16 could overflow.
  if (type == kUInt16 && op == Op::Mul) args[0] = c_cast(prelude, args[0], kUInt32);
  const DType promoted = type.bits() < 32 ? kInt32 : type;
  const std::string_view symbol = spelling_of(op).symbol;
  Code result;
  if ((op == Op::FloorDiv || op == Op::FloorMod) && type.is_signed_int()) {
    result = floor_division(prelude, op, args, promoted);
  } else if (op == Op::Min || op == Op::Max) {
    result = call(spelling_of(op).name, args, promoted);
  } else {
    result = args.size() == 1 ? prefix(symbol, args[0], promoted) : infix(args[0], symbol, args[1], promoted);
  }
  return c_cast(prelude, result, type);
}

Code apply_to_floats(Op op, const std::vector<Code>& args) {
  const DType type = args[0].type;
  if (op == Op::Min || op == Op::Max) {
    return call(format("f{}{}", spelling_of(op).name, type == kFloat64 ? "" : "f"), args, type);
  }
  if (op == Op::Neg) return prefix("-", args[0], type);
  if (op > Op::Div) throw CompileError({}, "`{}` takes integers, not {}", spelling_of(op).name, type);
  return infix(args[0], spelling_of(op).symbol, args[1], type);
}

Code apply_to_scalars(Prelude& prelude, Op op, const std::vector<Code>& args) {
  const DType type = args[0].type;
  if (is_narrow_float(type)) {
    if (const std::string ptx = half_instruction(prelude, op, type); !ptx.empty()) {
      return instruction(prelude, function_name(op, type), ptx, type, args);
    }
    const Code wide = apply_to_scalars(prelude, op, widened(prelude, args));
    return is_comparison(op) ? wide : convert(prelude, {wide}, type);
  }
  if (std::optional<Code> code = disguised(prelude, op, args)) return *std::move(code);
  if (is_comparison(op) || op == Op::And || op == Op::Or) return infix(args[0], spelling_of(op).symbol, args[1], kBool);
  if (type.is_bool() && args.size() == 1 && op != Op::Neg) return prefix("!", args[0], type);
  return type.is_float() ? apply_to_floats(op, args) : apply_to_integers(prelude, op, args);
}

}  // namespace

std::vector<Code> widened(Prelude& prelude, const std::vector<Code>& args) {
  std::vector<Code> wide;
  wide.reserve(args.size());
  for (const Code& arg : args) wide.push_back(convert(prelude, {arg}, kFloat32));
  return wide;
}

Code apply(Prelude& prelude, Op op, const std::vector<Code>& args) {
  const DType type = args.back().type;
  if (args[0].type.lanes == 1) {
    return op == Op::Select ? conditional(args[0], args[1], args[2]) : apply_to_scalars(prelude, op, args);
  }
  const std::string pair = type.lanes % 2 == 0 ? half_instruction(prelude, op, type.with_lanes(2)) : "";
  if (!pair.empty() && type.lanes == 2) return instruction(prelude, function_name(op, type), pair, type, args);
  return lanewise(prelude, function_name(op, type), is_comparison(op) ? kBool.with_lanes(type.lanes) : type, args,
                  pair.empty() ? 1 : 2, [&](const std::vector<Code>& parts) { return apply(prelude, op, parts); });
}

}  // namespace tileweave::codegen
