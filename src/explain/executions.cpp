#include "explain/executions.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <utility>

#include "ir/visit.h"

namespace tileweave::explain {
namespace {

using ir::Expr;
using ir::Op;
using Axis = Executions::Axis;
using Condition = Executions::Condition;
using Box = std::map<ir::Var, arith::Interval>;

constexpr int kMostBoxes = 1 << 14;
/// A greater bound on an unknown trip count comes from the range of its type, and says nothing.
constexpr int64_t kMostPlausibleTrips = 1 << 16;

bool is_among(const std::vector<Axis>& axes, const ir::Var& var) {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return axis.var == var; });
}

double width(arith::Interval values) { return static_cast<double>(values.max) - static_cast<double>(values.min); }

double volume(const Box& box) {
  double points = 1;
  for (const auto& [var, values] : box) points *= width(values) + 1;
  return points;
}

/// The axis whose halves are likeliest to settle `condition`: that of the term which varies most in a comparison.
std::optional<ir::Var> axis_to_halve(const Expr& condition, const Box& box, const arith::Facts& facts) {
  std::optional<ir::Var> best;
  double widest = -1;
  const auto consider = [&](const Expr& term, double spread) {
    for (const auto& [var, values] : box) {
      if (spread <= widest || values.is_point() || !uses(term, var)) continue;
      best = var;
      widest = spread;
    }
  };
  consider(condition, 0);
  walk(condition, [&](const Expr& part) {
    if (!part->type.is_bool()) return;
    for (const Expr& side : part->args) {
      if (!side->type.is_signed_int()) continue;
      for (const auto& [atom, coefficient] : facts.linear_form(side).terms)
        consider(atom, std::abs(static_cast<double>(coefficient)) * width(facts.interval(atom)));
    }
  });
  return best;
}

/// Halves a box until the condition is known throughout each part, so the work follows the boundary and not the volume.
class PointCounter {
 public:
  explicit PointCounter(Expr condition) : condition_(std::move(condition)) {}

  bool is_exact() const { return is_exact_; }

  double points_in(Box box) {
    arith::Facts facts;
    for (const auto& [var, values] : box) {
      if (values.is_point()) {
        facts.bind_value(var, ir::int_constant(var->type, values.min));
      } else {
        facts.bind_interval(var, values);
      }
    }
    const Expr rest = facts.simplify(condition_);
    if (facts.proves(rest)) return volume(box);
    if (facts.proves(logical_not(rest))) return 0;
    const std::optional<ir::Var> axis = ++boxes_ < kMostBoxes ? axis_to_halve(rest, box, facts) : std::nullopt;
    if (!axis) {
      is_exact_ = false;
      return volume(box);
    }
    Box upper = box;
    arith::Interval& values = box[*axis];
    values.max = values.min + (values.max - values.min) / 2;
    upper[*axis].min = values.max + 1;
    return points_in(std::move(box)) + points_in(std::move(upper));
  }

 private:
  Expr condition_;
  int boxes_ = 0;
  bool is_exact_ = true;
};

/// Conditions that share no axis are counted apart, and an axis that none of them mentions only multiplies.
Executions::Count count_points(std::vector<Axis> axes, std::vector<Condition> conditions) {
  if (std::ranges::any_of(axes, [](const Axis& axis) { return axis.extent <= 0; })) return {};
  Executions::Count count{.times = 1};
  while (!conditions.empty()) {
    const Location at = conditions.back().at;
    Expr joint = ir::bool_constant(true);
    Box box;
    for (auto next = std::prev(conditions.end()); next != conditions.end();) {
      joint = logical_and(joint, next->expr);
      conditions.erase(next);
      for (const Axis& axis : axes) {
        if (uses(joint, axis.var)) box[axis.var] = {0, axis.extent - 1};
      }
      next = std::ranges::find_if(conditions, [&](const Condition& other) {
        return mentions(other.expr, [&](const ir::Var& var) { return box.contains(var); });
      });
    }
    std::erase_if(axes, [&](const Axis& axis) { return box.contains(axis.var); });
    PointCounter counter(joint);
    count.times *= counter.points_in(box);
    if (!counter.is_exact())
      count.guesses.push_back({at, "a condition that is too irregular to count is taken to hold"});
  }
  for (const Axis& axis : axes) count.times *= static_cast<double>(axis.extent);
  return count;
}

}  // namespace

Executions::Executions(const ir::Kernel& kernel, arith::Facts facts) : facts_(std::move(facts)) {
  for (size_t axis = 0; axis < kernel.grid.size(); ++axis) {
    *this = for_each(kernel.block_index[axis], kernel.grid[axis], kernel.at)
                .for_each(kernel.thread_index[axis], kernel.threads[axis], kernel.at);
    thread_axes_.push_back(axes_.back());
  }
}

bool Executions::depends_on_axes_alone(const Expr& expr) const {
  return !has_load(expr) && !mentions(expr, [&](const ir::Var& var) { return !is_among(axes_, var); });
}

Executions Executions::for_each(const ir::Var& var, const Expr& extent, const Location& at) const {
  Executions inner = *this;
  inner.points_ = std::make_shared<std::optional<Count>>();
  const Expr trips = facts_.simplify(extent);
  const bool is_known = depends_on_axes_alone(trips);
  int64_t most = facts_.interval(trips).max;
  if (!is_known) {
    if (most > kMostPlausibleTrips) most = 1;
    inner.guesses_.push_back({at, format("`{}` is known only at run time, and is taken to be {}", extent, most)});
  }
  inner.axes_.push_back({var, most});
  if (most > 0) inner.facts_.bind_interval(var, {0, most - 1});
  return is_known ? inner.where(Expr(var) < trips, at) : inner;
}

Executions Executions::where(const Expr& condition, const Location& at) const {
  const Expr simple = facts_.simplify(condition);
  if (facts_.proves(simple)) return *this;
  if (simple->op == Op::And) return where(simple->args[0], at).where(simple->args[1], at);
  if (!depends_on_axes_alone(simple)) return guessing({at, "a condition on run-time values is taken to hold"});
  Executions inner = *this;
  inner.points_ = std::make_shared<std::optional<Count>>();
  inner.conditions_.push_back({simple, at});
  return inner;
}

Executions Executions::together() const {
  if (sharers_) return *this;
  std::vector<Condition> on_threads;
  std::ranges::copy_if(conditions_, std::back_inserter(on_threads), [&](const Condition& condition) {
    return !mentions(condition.expr, [&](const ir::Var& var) { return !is_among(thread_axes_, var); });
  });
  Executions inner = *this;
  inner.sharers_ = std::max(count_points(thread_axes_, std::move(on_threads)).times, 1.0);
  return inner;
}

Executions Executions::guessing(Guess guess) const {
  Executions inner = *this;
  inner.guesses_.push_back(std::move(guess));
  return inner;
}

Executions::Count Executions::count() const {
  std::optional<Count>& points = *points_;
  if (!points) points = count_points(axes_, conditions_);
  Count count = *points;
  count.times /= sharers_.value_or(1);
  count.guesses.insert(count.guesses.end(), guesses_.begin(), guesses_.end());
  return count;
}

}  // namespace tileweave::explain
