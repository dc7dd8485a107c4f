#include "nvidia/lower/nan_checks.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/lower/context.h"

namespace tileweave::lower {
namespace {

using ir::Op;

constexpr size_t kOperands = 3;

constexpr const char* kCheck = R"(extern "C" void tw_fail_with(const unsigned char*, double, double, double);
template <int... kText>
__noinline__ void check_nan(double result, double a, double b, double c) {
  static const unsigned char text[] = {kText..., 0};
  if (result != result && a == a && b == b && c == c) tw_fail_with(text, a, b, c);
})";

constexpr const char* kIsNan = "TW_INLINE bool holds_nan(double value) { return value != value; }";

Expr lane_of(const Expr& value, int lane) {
  return cast(kFloat64, value->type.lanes > 1 ? ir::scalar::lane(value, lane) : value);
}

bool can_make_nan(const Expr& expr) {
  constexpr std::array kOps{Op::Add,      Op::Sub,      Op::Mul,      Op::Div, Op::FloorDiv,
                            Op::TruncDiv, Op::FloorMod, Op::TruncMod, Op::Math};
  // Some 8-bit formats have NaN for what is out of their range.
  const bool narrows = expr->op == Op::Cast && expr->type.scalar_bits() == 8;
  return expr->type.is_float() && (narrows || std::ranges::find(kOps, expr->op) != kOps.end());
}

/// The operation with `{}` for each operand.
std::string pattern_of(const Expr& expr) {
  std::vector<Expr> holes;
  for (const Expr& arg : expr->args) holes.emplace_back(ir::make_var("{}", arg->type));
  ir::ExprNode node = *expr;
  node.args = std::move(holes);
  return to_text(Expr(std::move(node)));
}

/// A run that is loaded or stored as a vector passes through registers that are named after its buffer.
std::string users_name(const Buffer& buffer) {
  for (const std::string_view suffix : {"_in", "_out"}) {
    if (buffer->internal && buffer->name.ends_with(suffix))
      return buffer->name.substr(0, buffer->name.size() - suffix.size());
  }
  return buffer->name;
}

std::string sources_of(const std::vector<Expr>& operands) {
  std::vector<std::string> names;
  for (const Expr& operand : operands) {
    walk(operand, [&](const Expr& part) {
      if (!part->type.is_float() || (part->op != Op::Load && part->op != Op::Variable)) return;
      const std::string name = format("`{}`", part->buffer ? users_name(part->buffer) : part->var->name);
      if (std::ranges::find(names, name) == names.end()) names.push_back(name);
    });
  }
  return names.empty() ? "" : ", computed from " + join(names);
}

Block check_operation(const std::string& pattern, const Expr& result, const std::vector<Expr>& operands,
                      const Location& at) {
  std::vector<int64_t> text;
  for (const char letter : format("NaN made by {}{}", pattern, sources_of(operands)))
    text.push_back(static_cast<unsigned char>(letter));
  Block checks;
  for (int lane = 0; lane < result->type.lanes; ++lane) {
    std::vector<Expr> args{lane_of(result, lane)};
    for (const Expr& operand : operands) args.push_back(lane_of(operand, lane));
    args.resize(1 + kOperands, ir::constant(kFloat64, 0));
    checks.push_back(invoke(at, "check_nan", kCheck, args, text));
  }
  return checks;
}

/// Operands first, so that the innermost operation is the one reported.
Block check_operations(const Expr& expr, const Location& at) {
  Block checks;
  if (expr->buffer) return checks;
  for (size_t i = 0; i < expr->args.size(); ++i) {
    const Block inner = check_operations(expr->args[i], at);
    const std::optional<bool> when = evaluated_when(expr, i);
    if (!when) {
      append(checks, inner);
    } else if (!inner.empty() && expr->args[0]->type.lanes == 1) {
      checks.emplace_back(at, ir::If{*when ? expr->args[0] : logical_not(expr->args[0]), inner});
    }
  }
  if (can_make_nan(expr)) append(checks, check_operation(pattern_of(expr), expr, expr->args, at));
  return checks;
}

Block check_value(const Expr& value, const Location& at) {
  if (!value || !value->type.is_float()) return {};
  const Block checks = check_operations(value, at);
  if (checks.empty()) return {};
  const ir::Var held = ir::make_var("checked", value->type);
  Block block{{at, ir::Let{held, value}}};
  Expr any = ir::bool_constant(false);
  for (int lane = 0; lane < value->type.lanes; ++lane) {
    const ir::Var is_nan = ir::make_var("is_nan", kBool);
    block.push_back(invoke(at, "holds_nan", kIsNan, {lane_of(held, lane)}, {}, is_nan));
    any = logical_or(any, is_nan);
  }
  block.emplace_back(at, ir::If{any, checks});
  return block;
}

}  // namespace

Block check_nans(const Block& block) {
  return ir::rewrite(block, [](const Stmt& stmt) -> std::optional<Block> {
    const Location& at = stmt.location();
    Block checked;
    if (const auto* store = stmt.as<ir::Store>()) checked = check_value(store->value, at);
    if (const auto* let = stmt.as<ir::Let>()) checked = check_value(let->value, at);
    if (const auto* atomic = stmt.as<ir::Atomic>()) checked = check_value(atomic->value, at);
    if (const auto* exchange = stmt.as<ir::WarpExchange>()) checked = check_value(exchange->value, at);
    checked.push_back(stmt);
    return checked;
  });
}

}  // namespace tileweave::lower
