#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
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

/// The value, or nothing if it overflows or divides by zero. An operand that a `Select`, or a conjunction with zero,
/// leaves unused may do either.
std::optional<int64_t> evaluate(const IntExpr& expr, std::span<const int64_t> symbols);

/// The symbols that occur, each once.
std::vector<int> symbols_of(const IntExpr& expr);

struct Line {
  int64_t slope = 0, intercept = 0;
};

/// `expr` as a linear function of the symbol `unknown`, given the values of the others, if it is one.
std::optional<Line> as_line(const IntExpr& expr, int unknown, std::span<const int64_t> symbols);

/// In Python's notation, with `names` for the symbols.
std::string to_text(const IntExpr& expr, std::span<const std::string> names);

}  // namespace tileweave::plan
