#include <gtest/gtest.h>

#include <array>
#include <map>
#include <random>

#include "arith/facts.h"
#include "support/math.h"

namespace tileweave::arith {
namespace {

using ir::Expr;
using ir::Op;
__extension__ using Wide = __int128;
using Values = std::map<ir::Var, int64_t>;
/// Empty where the expression has no meaning: on signed overflow, division by zero or a shift out of range.
using Value = std::optional<int64_t>;

Value wrapped(DType type, Wide value) { return ir::int_constant(type, static_cast<int64_t>(value))->int_value; }

Value exact(DType type, Wide value) {
  return (type == kInt32 || type == kInt64) && wrapped(type, value) != value ? std::nullopt : wrapped(type, value);
}

Value apply(Op op, DType type, int64_t a, int64_t b) {
  if (op >= Op::FloorDiv && op <= Op::TruncMod && (b == 0 || (b == -1 && !exact(type, -Wide{a})))) return {};
  if ((op == Op::ShiftLeft || op == Op::ShiftRight) && (b < 0 || b >= type.bits())) return {};
  switch (op) {
    case Op::Add: return exact(type, Wide{a} + b);
    case Op::Sub: return exact(type, Wide{a} - b);
    case Op::Mul: return exact(type, Wide{a} * b);
    case Op::FloorDiv: return exact(type, tileweave::floor_div(a, b));
    case Op::FloorMod: return floor_mod(a, b);
    case Op::TruncDiv: return exact(type, a / b);
    case Op::TruncMod: return a % b;
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::BitAnd: return a & b;
    case Op::BitOr: return a | b;
    case Op::BitXor: return a ^ b;
    case Op::ShiftLeft: return wrapped(type, Wide{a} << b);
    case Op::ShiftRight: return a >> b;
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    default: return b;  // `And` and `Or`, once the first operand has not decided.
  }
}

Value evaluate(const Expr& expr, const Values& values) {
  if (expr->op == Op::IntConstant) return expr->int_value;
  if (expr->op == Op::Variable) return values.at(expr->var);
  const Value a = evaluate(expr->args[0], values);
  if (!a) return {};
  if (expr->op == Op::Select) return evaluate(expr->args[*a != 0 ? 1 : 2], values);
  if (expr->op == Op::Cast) return wrapped(expr->type, *a);
  if (expr->op == Op::Neg) return exact(expr->type, -Wide{*a});
  if (expr->op == Op::Not) return *a == 0;
  if ((expr->op == Op::And && *a == 0) || (expr->op == Op::Or && *a != 0)) return a;
  const Value b = evaluate(expr->args[1], values);
  return b ? apply(expr->op, expr->args[0]->type, *a, *b) : b;
}

/// Random facts about a few variables, and assignments that satisfy them.
class Scenario {
 public:
  explicit Scenario(int seed) : random_(seed), samples(96) {
    for (int count = 0; count < 4; ++count) add_free_variable();
    for (int count = pick({0, 1, 2}); count > 0; --count) add_dependent_variable();
    for (int count = pick({0, 1, 2, 3}); count > 0; --count) {
      const Expr assumed = condition(1);
      facts.assume(assumed);
      std::erase_if(samples, [&](const Values& values) { return evaluate(assumed, values) != 1; });
    }
  }

  Expr integer(int depth) {
    if (depth == 0) return chance(85) ? Expr(vars_[random_() % vars_.size()]) : number();
    const Expr a = integer(chance(75) ? depth - 1 : 0);
    const Expr step = pick({2, 2, 3, 4, 4, 6, 8, 8, 16, 32, -2});
    if (chance(4)) return ir::cast(pick({kInt32, kInt32, kInt64, kInt64, kUInt32, kInt8}), a);
    if (chance(4)) return ir::select(condition(depth - 1), a, integer(depth - 1));
    if (chance(4)) return a / step % pick({2, 4, 64}) * step + a % step;
    if (chance(4)) return binary(pick({Op::ShiftLeft, Op::ShiftRight}), a, pick({1, 2, 3, 7, 28}));
    if (chance(45)) return binary(pick({Op::Mul, Op::FloorDiv, Op::FloorMod}), a, step);
    const Op op = chance(65) ? pick({Op::Add, Op::Add, Op::Sub})
                             : pick({Op::Mul, Op::FloorDiv, Op::FloorMod, Op::TruncDiv, Op::TruncMod, Op::Min, Op::Max,
                                     Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor, Op::ShiftRight});
    return binary(op, a, chance(25) ? number() : integer(depth - 1));
  }

  Expr condition(int depth) {
    if (depth > 0 && chance(20)) return binary(pick({Op::And, Op::Or}), condition(depth - 1), condition(depth));
    if (chance(10)) return logical_not(condition(depth));
    if (chance(15)) return equals(integer(depth) % pick({2, 4}), pick({0, 0, 1}));
    const Op op = pick({Op::Less, Op::Less, Op::LessEqual, Op::LessEqual, Op::Equal, Op::NotEqual});
    return binary(op, integer(depth), integer(chance(50) ? depth : 0));
  }

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  bool chance(unsigned percent) { return random_() % 100 < percent; }
  Expr number() { return pick({0, 1, 1, 2, 3, 7, 8, 15, 63, -1, -5, 1 << 30}); }

  int64_t sample(Interval range) {
    const auto width = static_cast<uint64_t>(range.max - range.min + 1);
    if (chance(20)) return pick({range.min, range.max, range.max - static_cast<int64_t>(random_() % 70 % width)});
    if (chance(60)) return std::clamp<int64_t>(static_cast<int64_t>(random_() % 40) - 8, range.min, range.max);
    return range.min + static_cast<int64_t>(random_() % width);
  }

  void add_free_variable() {
    const ir::Var var = ir::make_var("v" + std::to_string(vars_.size()), chance(12) ? kInt64 : kInt32);
    const Interval range =
        pick<Interval>({{0, 1}, {0, 3}, {0, 7}, {0, 127}, {-9, 9}, {0, INT32_MAX}, interval_of(kInt32)});
    if (range != interval_of(kInt32)) facts.bind_interval(var, range);
    for (Values& values : samples) values[var] = sample(range);
    vars_.push_back(var);
  }

  void add_dependent_variable() {
    const Expr source = ir::cast(kInt32, integer(2));
    const ir::Var var = ir::make_var("v" + std::to_string(vars_.size()));
    const bool is_loop = chance(50);
    is_loop ? facts.bind_range(var, source) : facts.bind_value(var, source);
    std::erase_if(samples, [&](const Values& values) {
      const Value value = evaluate(source, values);
      return !value || (is_loop && *value <= 0);
    });
    for (Values& values : samples) {
      const int64_t value = *evaluate(source, values);
      values[var] = is_loop ? sample({0, value - 1}) : value;
    }
    vars_.push_back(var);
  }

  std::mt19937_64 random_;
  std::vector<ir::Var> vars_;

 public:
  Facts facts;
  std::vector<Values> samples;
};

void check(const Scenario& scenario, const Expr& expr) {
  const Facts& facts = scenario.facts;
  const std::array results{facts.simplify(expr), facts.simplify_for_emission(expr)};
  const Interval range = facts.interval(expr);
  const int64_t divisor = facts.divisor(expr);
  const LinearForm form = facts.linear_form(expr);
  for (const Values& values : scenario.samples) {
    const Value value = evaluate(expr, values);
    if (!value) continue;
    for (const Expr& result : results) {
      ASSERT_EQ(result->type, expr->type);
      ASSERT_EQ(evaluate(result, values), value) << to_text(expr) << " became " << to_text(result);
    }
    ASSERT_TRUE(range.min <= *value && *value <= range.max) << to_text(expr);
    ASSERT_EQ(divisor == 0 ? *value : *value % divisor, 0) << to_text(expr);
    Wide total = form.constant;
    for (const auto& term : form.terms) total += Wide{term.coefficient} * evaluate(term.atom, values).value();
    ASSERT_TRUE(total == *value) << to_text(expr);
  }
}

TEST(BruteForce, EveryAnswerHoldsForEveryAssignmentTried) {
  // Run with --gtest_repeat=N --gtest_shuffle for more.
  const int first = testing::GTEST_FLAG(shuffle) ? testing::UnitTest::GetInstance()->random_seed() * 1000 : 0;
  for (int seed = first; seed < first + 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Scenario scenario(seed);
    for (int trial = 0; trial < 12; ++trial) {
      check(scenario, trial % 3 == 0 ? scenario.condition(1 + trial % 2) : scenario.integer(2 + trial % 4));
    }
  }
}

}  // namespace
}  // namespace tileweave::arith
