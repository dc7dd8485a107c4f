#include "ir/expr_text.h"

#include "ir/math_function.h"
#include "support/text.h"

namespace tileweave::ir {

Operator operator_of(Op op) {
  switch (op) {
    case Op::Or: return {"or", 1};
    case Op::And: return {"and", 2};
    case Op::Not: return {"not ", 3};
    case Op::Equal: return {"==", kComparison};
    case Op::NotEqual: return {"!=", kComparison};
    case Op::Less: return {"<", kComparison};
    case Op::LessEqual: return {"<=", kComparison};
    case Op::BitOr: return {"|", 5};
    case Op::BitXor: return {"^", 6};
    case Op::BitAnd: return {"&", 7};
    case Op::ShiftLeft: return {"<<", 8};
    case Op::ShiftRight: return {">>", 8};
    case Op::Add: return {"+", 9};
    case Op::Sub: return {"-", 9};
    case Op::Mul: return {"*", 10};
    case Op::Div: return {"/", 10};
    case Op::FloorDiv: return {"//", 10};
    case Op::FloorMod: return {"%", 10};
    case Op::Neg: return {"-", 11};
    case Op::BitNot: return {"~", 11};
    default: return {};
  }
}

namespace {

bool is_constant(const Expr& expr) { return expr->op == Op::IntConstant || expr->op == Op::FloatConstant; }

std::string function_name(const Expr& expr) {
  switch (expr->op) {
    case Op::TruncDiv: return "truncdiv";
    case Op::TruncMod: return "truncmod";
    case Op::Min: return "min";
    case Op::Max: return "max";
    case Op::Select: return "if_then_else";
    case Op::Cast: return format("{}{}", expr->type, kCastModes.at(expr->int_value));
    case Op::Reinterpret: return format("reinterpret<{}>", expr->type);
    case Op::Pack: return format("pack<{}>", expr->type);
    case Op::Lane: return format("lane<{}>", expr->int_value);
    default: return std::string(name_of(static_cast<MathFunction>(expr->int_value)));
  }
}

}  // namespace

std::string ExprWriter::list(const std::vector<Expr>& exprs) {
  std::vector<std::string> texts;
  texts.reserve(exprs.size());
  for (const Expr& expr : exprs) texts.push_back(text(expr));
  return join(texts);
}

std::string ExprWriter::operand(const Expr& expr, int weakest_precedence) {
  if (!expr) return "none";
  const auto [symbol, precedence] = operator_of(expr->op);
  if (precedence == 0) return primary(expr);
  std::string result;
  if (expr->args.size() == 1) {
    result = symbol;
  } else {
    result = operand(expr->args[0], precedence == kComparison ? precedence + 1 : precedence);
    result.append(" ").append(symbol).append(" ");
  }
  result += expr->op == Op::Neg ? sole_operand(expr, precedence + 1) : operand(expr->args.back(), precedence + 1);
  return precedence < weakest_precedence ? format("({})", result) : result;
}

std::string ExprWriter::sole_operand(const Expr& expr, int weakest_precedence) {
  const Expr& value = expr->args[0];
  return is_for_parsing() && is_constant(value) ? format("({})", text(value)) : operand(value, weakest_precedence);
}

std::string ExprWriter::primary(const Expr& expr) {
  if (is_constant(expr)) return constant_text(expr);
  if (expr->op == Op::Variable) return name(expr->var);
  if (expr->op == Op::Cast && expr->args.size() == 1)
    return format("{}({})", function_name(expr), sole_operand(expr, 0));
  if (!expr->buffer) return format("{}({})", function_name(expr), list(expr->args));

  std::string element = name(expr->buffer);
  if (!expr->args.empty()) element += format("[{}]", list(expr->args));
  if (expr->op == Op::AddressOf) return format("address_of({})", element);
  if (expr->op == Op::SharedAddress) return format("shared_address({})", element);
  return expr->type == expr->buffer->dtype ? element : format("load<{}>({})", expr->type, element);
}

std::string ExprWriter::constant_text(const Expr& expr) const {
  if (expr->type == kBool) return expr->int_value != 0 ? "True" : "False";
  if (expr->op == Op::IntConstant) {
    const std::string digits = expr->type == kUInt64 ? std::to_string(static_cast<uint64_t>(expr->int_value))
                                                     : std::to_string(expr->int_value);
    return expr->type == kInt32 || !shows_all_types() ? digits : format("{}({})", expr->type, digits);
  }
  std::string digits = tileweave::to_text(expr->float_value);
  if (expr->type != kFloat32 || digits.find('n') != std::string::npos) return format("{}({})", expr->type, digits);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

std::string to_text(const Expr& expr) { return ExprWriter().text(expr); }

}  // namespace tileweave::ir
