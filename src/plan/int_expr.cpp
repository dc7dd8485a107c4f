#include "plan/int_expr.h"

#include <algorithm>
#include <limits>

#include "support/error.h"
#include "support/math.h"

namespace tileweave::plan {
namespace {

using Op = IntExpr::Op;
using Value = std::optional<int64_t>;

/// Runs the program on values of any type.
template <class Domain>
auto interpret(const IntExpr& expr, const Domain& domain) {
  std::vector<decltype(domain.leaf({}))> stack;
  stack.reserve(expr.steps.size());
  for (const IntExpr::Step& step : expr.steps) {
    if (step.op == Op::Constant || step.op == Op::Symbol) {
      stack.push_back(domain.leaf(step));
      continue;
    }
    const size_t arity = step.op == Op::Select ? 3 : 2;
    TW_INVARIANT(stack.size() >= arity);
    auto* operands = &stack[stack.size() - arity];
    operands[0] = step.op == Op::Select ? domain.select(operands[0], operands[1], operands[2])
                                        : domain.binary(step.op, operands[0], operands[1]);
    stack.resize(stack.size() - arity + 1);
  }
  TW_INVARIANT(stack.size() == 1);
  return std::move(stack.front());
}

Value divide(Op op, int64_t a, int64_t b) {
  if (b == 0 || (b == -1 && a == std::numeric_limits<int64_t>::min())) return std::nullopt;
  switch (op) {
    case Op::FloorDiv: return floor_div(a, b);
    case Op::FloorMod: return floor_mod(a, b);
    case Op::TruncDiv: return a / b;
    default: return a % b;
  }
}

Value apply(Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Op::Add: return __builtin_add_overflow(a, b, &result) ? Value() : result;
    case Op::Sub: return __builtin_sub_overflow(a, b, &result) ? Value() : result;
    case Op::Mul: return __builtin_mul_overflow(a, b, &result) ? Value() : result;
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::BitAnd: return a & b;
    case Op::BitOr: return a | b;
    case Op::BitXor: return a ^ b;
    case Op::ShiftLeft:
      return b < 0 || b > 62 || __builtin_mul_overflow(a, int64_t{1} << b, &result) ? Value() : result;
    case Op::ShiftRight: return b < 0 ? Value() : a >> std::min<int64_t>(b, 63);
    case Op::Equal: return a == b;
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    default: return divide(op, a, b);
  }
}

struct Numbers {
  std::span<const int64_t> symbols;

  Value leaf(const IntExpr::Step& step) const { return step.op == Op::Symbol ? symbols[step.value] : step.value; }
  static Value binary(Op op, Value a, Value b) {
    if (op == Op::BitAnd && (a == 0 || b == 0)) return 0;
    return a && b ? apply(op, *a, *b) : std::nullopt;
  }
  static Value select(Value condition, Value a, Value b) {
    if (!condition) return std::nullopt;
    return *condition != 0 ? a : b;
  }
};

struct Lines {
  using Result = std::optional<Line>;
  int unknown;
  std::span<const int64_t> symbols;

  static Result line(Value slope, Value intercept) { return slope && intercept ? Line{*slope, *intercept} : Result(); }

  Result leaf(const IntExpr::Step& step) const {
    return step.op == Op::Symbol && step.value == unknown ? line(1, 0) : line(0, Numbers{symbols}.leaf(step));
  }
  static Result binary(Op op, Result a, Result b) {
    if (!a || !b) return std::nullopt;
    const Value intercept = apply(op, a->intercept, b->intercept);
    if (a->slope == 0 && b->slope == 0) return line(0, intercept);
    if (op == Op::Add || op == Op::Sub) return line(apply(op, a->slope, b->slope), intercept);
    if ((op == Op::Mul || op == Op::ShiftLeft) && b->slope == 0)
      return line(apply(op, a->slope, b->intercept), intercept);
    if (op == Op::Mul && a->slope == 0) return line(apply(op, b->slope, a->intercept), intercept);
    return std::nullopt;
  }
  static Result select(Result condition, Result a, Result b) {
    if (!condition || condition->slope != 0) return std::nullopt;
    return condition->intercept != 0 ? a : b;
  }
};

struct Texts {
  enum Precedence : uint8_t { Conditional, Comparison, Or, Xor, And, Shift, Sum, Product, Atom };
  struct Text {
    std::string text;
    int precedence = Atom;
    std::string at_least(int wanted) const { return precedence < wanted ? "(" + text + ")" : text; }
  };
  std::span<const std::string> names;

  static Text spelling(Op op) {
    switch (op) {
      case Op::Add: return {"+", Sum};
      case Op::Sub: return {"-", Sum};
      case Op::Mul: return {"*", Product};
      case Op::FloorDiv: return {"//", Product};
      case Op::FloorMod: return {"%", Product};
      case Op::TruncDiv: return {"truncdiv"};
      case Op::TruncMod: return {"truncmod"};
      case Op::Min: return {"min"};
      case Op::Max: return {"max"};
      case Op::BitAnd: return {"&", And};
      case Op::BitOr: return {"|", Or};
      case Op::BitXor: return {"^", Xor};
      case Op::ShiftLeft: return {"<<", Shift};
      case Op::ShiftRight: return {">>", Shift};
      case Op::Equal: return {"==", Comparison};
      case Op::Less: return {"<", Comparison};
      default: return {"<=", Comparison};
    }
  }

  Text leaf(const IntExpr::Step& step) const {
    return {step.op == Op::Symbol ? names[step.value] : std::to_string(step.value)};
  }
  static Text binary(Op op, const Text& a, const Text& b) {
    const auto [name, precedence] = spelling(op);
    if (precedence == Atom) return {format("{}({}, {})", name, a.text, b.text)};
    const int left = precedence == Comparison ? precedence + 1 : precedence;  // Python chains comparisons.
    return {format("{} {} {}", a.at_least(left), name, b.at_least(precedence + 1)), precedence};
  }
  static Text select(const Text& condition, const Text& a, const Text& b) {
    return {format("{} if {} else {}", a.at_least(Comparison), condition.at_least(Comparison), b.text), Conditional};
  }
};

}  // namespace

std::optional<int64_t> evaluate(const IntExpr& expr, std::span<const int64_t> symbols) {
  const Numbers numbers{symbols};
  // Nearly every expression of a call has one of these two forms.
  if (expr.steps.size() == 1) return numbers.leaf(expr.steps[0]);
  if (expr.steps.size() == 3) {
    return Numbers::binary(expr.steps[2].op, numbers.leaf(expr.steps[0]), numbers.leaf(expr.steps[1]));
  }
  return interpret(expr, numbers);
}

std::vector<int> symbols_of(const IntExpr& expr) {
  std::vector<int> symbols;
  for (const IntExpr::Step& step : expr.steps) {
    const int symbol = static_cast<int>(step.value);
    if (step.op == Op::Symbol && std::ranges::find(symbols, symbol) == symbols.end()) symbols.push_back(symbol);
  }
  return symbols;
}

std::optional<Line> as_line(const IntExpr& expr, int unknown, std::span<const int64_t> symbols) {
  const Lines lines{unknown, symbols};
  return expr.steps.size() == 1 ? lines.leaf(expr.steps[0]) : interpret(expr, lines);
}

std::string to_text(const IntExpr& expr, std::span<const std::string> names) {
  return interpret(expr, Texts{names}).text;
}

}  // namespace tileweave::plan
