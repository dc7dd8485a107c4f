#include "nvidia/lower/lane_condition.h"

#include "ir/visit.h"

namespace tileweave::lower {

using ir::Expr;
using ir::Op;

std::optional<LaneCondition> across_lanes(const Expr& condition, const ir::Var& lane, int64_t lanes,
                                          const arith::Facts& facts) {
  if (!uses(condition, lane)) return LaneCondition{condition, true};
  if (condition->op == Op::And) {
    const auto first = across_lanes(condition->args[0], lane, lanes, facts);
    const auto second = across_lanes(condition->args[1], lane, lanes, facts);
    if (!first || !second) return std::nullopt;
    return LaneCondition{logical_and(first->for_all, second->for_all), first->is_exact && second->is_exact};
  }
  if (const Expr plain = facts.simplify(condition); !uses(plain, lane)) return LaneCondition{plain, true};
  const bool is_ordering = condition->op == Op::Less || condition->op == Op::LessEqual;
  if (!is_ordering || !condition->args[0]->type.is_signed_int()) return std::nullopt;

  // The condition is `excess < 0`.
  const Expr excess = condition->args[0] - condition->args[1] - (condition->op == Op::LessEqual ? 1 : 0);
  int64_t slope = 0;
  for (const arith::LinearForm::Term& term : facts.linear_form(excess).terms) {
    if (term.atom->var == lane) {
      slope = term.coefficient;
    } else if (uses(term.atom, lane)) {
      return std::nullopt;
    }
  }
  const int64_t worst = slope > 0 ? lanes - 1 : 0;
  const Expr least = substitute(excess, {{lane, lanes - 1 - worst}});
  const bool is_exact = slope == 0 || (std::abs(slope) == 1 && facts.divides(lanes, least));
  return LaneCondition{substitute(condition, {{lane, worst}}), is_exact};
}

}  // namespace tileweave::lower
