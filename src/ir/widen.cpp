#include "ir/widen.h"

namespace tileweave::ir {

bool is_widenable(const Expr& expr) {
  const bool is_arithmetic = expr->op >= Op::Add && expr->op <= Op::BitAnd;
  return expr->type == kInt32 && (is_arithmetic || expr->op == Op::ShiftRight || expr->op == Op::Select);
}

Expr widened(const Expr& expr, const std::function<Expr(const Expr&)>& given) {
  if (const Expr value = given ? given(expr) : Expr()) return cast(kInt64, value);
  if (!is_widenable(expr)) return cast(kInt64, expr);
  ExprNode node = *expr;
  node.type = kInt64;
  for (Expr& operand : node.args) {
    if (operand->type == kInt32) {
      operand = widened(operand, given);
    } else if (const Expr condition = given ? given(operand) : Expr()) {
      operand = condition;
    }
  }
  return Expr(std::move(node));
}

}  // namespace tileweave::ir
