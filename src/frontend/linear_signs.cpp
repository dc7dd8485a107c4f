// The half of frontend/linear.h that finds signs.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "frontend/linear.h"

namespace tileweave::frontend {

using ir::Expr, ir::Op;

namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// Lets can make an index a graph whose tree is exponentially large.
constexpr int kMostAtoms = 512;
constexpr size_t kMostBounds = 16;

/// Doubles cannot overflow, and are exact for any index that matters.
struct Interval {
  double min = -kUnbounded, max = kUnbounded;
};

Interval product(Interval a, Interval b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [min, max] = std::ranges::minmax(
      std::array{times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  return {min, max};
}

Interval with_constant(Op op, Interval a, double b) {
  if (op == Op::BitAnd && b >= 0) return {0, b};
  if (op == Op::ShiftLeft) return product(a, {std::exp2(b), std::exp2(b)});
  if (op == Op::ShiftRight) return with_constant(Op::FloorDiv, a, std::exp2(b));
  if (b <= 0) return {};
  if (op == Op::FloorDiv) return {std::floor(a.min / b), std::floor(a.max / b)};
  if (op == Op::TruncDiv) return {std::trunc(a.min / b), std::trunc(a.max / b)};
  if (op == Op::TruncMod) return {std::clamp(a.min, 1 - b, 0.0), std::clamp(a.max, 0.0, b - 1)};
  return op == Op::FloorMod ? Interval{0, a.min >= 0 ? std::min(a.max, b - 1) : b - 1} : Interval{};
}

}  // namespace

/// One question's worth of interval arithmetic.
class LinearFacts::Intervals {
 public:
  Intervals(const LinearFacts& facts, const Bounds& bounds) : facts_(facts), bounds_(bounds) {}

  Interval of(const Sum& sum) {
    Interval total{static_cast<double>(sum.constant), static_cast<double>(sum.constant)};
    for (const auto& [atom, coefficient] : sum.terms) {
      const Interval term = product(of(atom), {static_cast<double>(coefficient), static_cast<double>(coefficient)});
      total = {total.min + term.min, total.max + term.max};
    }
    return total;
  }

 private:
  Interval of(const Atom& atom) {
    Interval result = ++atoms_ > kMostAtoms ? Interval{} : by_structure(atom.expr);
    for (const Sum& bound : bounds_) {
      if (bound.terms.size() != 1) continue;
      const auto& [bounded, coefficient] = *bound.terms.begin();
      if (compare_atoms(bounded, atom) != 0) continue;
      const double limit = -static_cast<double>(bound.constant) / static_cast<double>(coefficient);
      if (coefficient > 0) result.max = std::min(result.max, std::floor(limit));
      if (coefficient < 0) result.min = std::max(result.min, std::ceil(limit));
    }
    return result;
  }

  Interval by_structure(const Expr& expr) {
    const DType type = expr->type;
    if (type.is_bool()) return {0, 1};
    if (type.is_unsigned_int()) return {0, std::exp2(type.bits()) - 1};
    if (type != kInt32 && type != kInt64) return {};
    if (as_int(expr)) return {static_cast<double>(expr->int_value), static_cast<double>(expr->int_value)};
    if (expr->var && facts_.sizes_.contains(expr->var)) return {0, kUnbounded};
    if (expr->var && facts_.counters_.contains(expr->var))
      return {0, std::max(of(facts_.counters_.at(expr->var).last).max, 0.0)};
    const auto operand = [&](size_t index) { return of(facts_.sum_of(expr->args[index])); };
    switch (expr->op) {
      case Op::Cast: return operand(0);
      case Op::BitNot: return of(facts_.sum_of_difference(-1, expr->args[0]));
      case Op::Mul: return product(operand(0), operand(1));
      case Op::Min:
      case Op::Max:
      case Op::Select: {
        const Interval a = operand(expr->args.size() - 2);
        const Interval b = operand(expr->args.size() - 1);
        return {expr->op == Op::Max ? std::max(a.min, b.min) : std::min(a.min, b.min),
                expr->op == Op::Min ? std::min(a.max, b.max) : std::max(a.max, b.max)};
      }
      default: break;
    }
    if (expr->buffer || expr->args.size() != 2 || !as_int(expr->args[1])) return {};
    return with_constant(expr->op, operand(0), static_cast<double>(expr->args[1]->int_value));
  }

  const LinearFacts& facts_;
  const Bounds& bounds_;
  int atoms_ = 0;
};

void LinearFacts::add_bounds(const Expr& condition, bool holds, Bounds& bounds) const {
  int steps = 0;
  for (std::vector pending{std::pair(condition, holds)}; !pending.empty() && ++steps < kMostAtoms;) {
    const auto [test, is_true] = pending.back();
    pending.pop_back();
    const std::vector<Expr>& args = test->args;
    const auto add = [&](const Expr& lesser, const Expr& greater, bool strictly) {
      const Expr limit = strictly ? Expr(ir::ExprNode{Op::Sub, greater->type, {greater, 1}}) : greater;
      Sum bound = sum_of_difference(lesser, limit);
      if (lesser->type.is_signed_int() && !reads_memory(bound) && bounds.size() < kMostBounds)
        bounds.push_back(std::move(bound));
    };
    if (test->var && conditions_.contains(test->var)) pending.emplace_back(conditions_.at(test->var), is_true);
    if (test->op == Op::Not) pending.emplace_back(args[0], !is_true);
    if (test->op == (is_true ? Op::And : Op::Or)) {
      for (const Expr& arg : args) pending.emplace_back(arg, is_true);
    }
    if (test->op == Op::Less || test->op == Op::LessEqual)
      add(args[is_true ? 0 : 1], args[is_true ? 1 : 0], is_true == (test->op == Op::Less));
    if (test->op == (is_true ? Op::Equal : Op::NotEqual)) {
      add(args[0], args[1], false);
      add(args[1], args[0], false);
    }
  }
}

void LinearFacts::enter_branch(const Expr& condition) {
  Bounds bounds;
  add_bounds(condition, true, bounds);
  branches_.push_back(std::move(bounds));
}

LinearFacts::Bounds LinearFacts::bounds_here() const {
  Bounds bounds;
  for (const Bounds& branch : branches_) bounds.insert(bounds.end(), branch.begin(), branch.end());
  return bounds;
}

bool LinearFacts::may_be_negative(const Expr& value) const {
  return !value->type.is_unsigned_int() && Intervals(*this, bounds_here()).of(sum_of(value)).min < 0;
}

bool LinearFacts::is_negative(const Expr& value, const Expr& condition) const {
  const Sum sum = sum_of(value);
  const Interval anywhere = Intervals(*this, {}).of(sum);
  if (anywhere.max < 0 || anywhere.min >= 0) return anywhere.max < 0;

  Bounds bounds = bounds_here();
  if (condition) add_bounds(condition, true, bounds);
  const Interval here = Intervals(*this, bounds).of(sum);
  if (here.max < 0 || here.min >= 0) return here.min < 0;

  // Taking away what is at most zero cannot lower the value, and may cancel terms, as in `i - n` where `i < n`.
  try {
    Bounds slacks = bounds;
    for (const auto& [atom, coefficient] : sum.terms) {
      const auto counter = atom.expr->var && coefficient > 0 ? counters_.find(atom.expr->var) : counters_.end();
      if (counter != counters_.end()) slacks.push_back((Sum(atom) - counter->second.last) * coefficient);
    }
    return std::ranges::any_of(slacks,
                               [&](const Sum& slack) { return Intervals(*this, bounds).of(sum - slack).max < 0; });
  } catch (const TooLarge&) {
    return false;
  }
}

}  // namespace tileweave::frontend
