#pragma once

#include <cstdint>
#include <vector>

namespace tileweave::plan {

/// An integer that the launcher works out from the symbols of one call: a postfix program on 64-bit values.
/// Comparisons give 0 or 1.
struct IntExpr {
  enum class Op : uint8_t {
    Constant,  // Pushes `value`.
    Symbol,    // Pushes the symbol numbered `value`.
    Add,
    Sub,
    Mul,
    FloorDiv,
    FloorMod,
    TruncDiv,
    TruncMod,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessEqual,
    Select,  // Of condition, then-value and else-value.
  };
  struct Step {
    Op op = Op::Constant;
    int64_t value = 0;
    bool operator==(const Step&) const = default;
  };

  std::vector<Step> steps;

  static IntExpr constant(int64_t value) { return {{{Op::Constant, value}}}; }
  static IntExpr symbol(int index) { return {{{Op::Symbol, index}}}; }
  bool operator==(const IntExpr&) const = default;
};

}  // namespace tileweave::plan
