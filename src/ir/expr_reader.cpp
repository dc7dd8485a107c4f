#include "ir/expr_reader.h"

#include <charconv>
#include <cmath>

#include "ir/expr_text.h"
#include "ir/math_function.h"
#include "ir/syntax.h"

namespace tileweave::ir {
namespace {

constexpr std::array kPrefixes{Op::Not, Op::Neg, Op::BitNot};

Expr node(Op op, DType type, std::vector<Expr> args, int64_t int_value = 0) {
  return Expr({.op = op, .type = type, .args = std::move(args), .int_value = int_value});
}

/// The longest binary operator that `text` starts with.
std::optional<Op> infix_at(std::string_view text) {
  std::optional<Op> found;
  if (text.starts_with("+:")) return found;
  for (auto op = Op::Add; op <= Op::Or; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    const std::string_view symbol = operator_of(op).symbol;
    if (symbol.empty() || op == Op::Neg || op == Op::BitNot || !text.starts_with(symbol)) continue;
    if (!found || symbol.size() > operator_of(*found).symbol.size()) found = op;
  }
  return found;
}

template <class T>
bool converts(std::string_view digits, T& value) {
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size();
}

}  // namespace

ExprReader::Name ExprReader::name() {
  std::string word = in_.word();
  if (!in_.rest().starts_with('#')) return {std::move(word), 1};
  in_.skip(1);
  return {std::move(word), in_.integer()};
}

DType ExprReader::type() {
  const std::string word = in_.word();
  if (const std::optional<DType> found = parse_dtype(word)) return *found;
  throw CompileError(in_.here(), "`{}` is not a type", word);
}

Var ExprReader::var(const Name& name) {
  if (!vars.contains(name)) throw CompileError(in_.here(), "`{}` is neither bound nor declared", name.first);
  return vars.at(name);
}

Buffer ExprReader::buffer(const Name& name) {
  if (!buffers.contains(name)) throw CompileError(in_.here(), "no buffer `{}` is declared", name.first);
  return buffers.at(name);
}

std::vector<Expr> ExprReader::list(std::string_view close) {
  std::vector<Expr> items;
  while (!in_.accept(close)) {
    if (!items.empty()) in_.expect(",");
    items.push_back(expr());
  }
  return items;
}

Expr ExprReader::expr(int weakest_precedence) {
  Expr left = operand();
  while (const std::optional<Op> op = infix_at(in_.rest())) {
    const auto [symbol, precedence] = operator_of(*op);
    if (precedence < weakest_precedence) break;
    in_.expect(symbol);
    const DType type = precedence == kComparison ? kBool.with_lanes(left->type.lanes) : left->type;
    left = node(*op, type, {left, expr(precedence + 1)});
  }
  return left;
}

Expr ExprReader::operand() {
  if (!in_.number().empty()) return number(std::nullopt);
  for (const Op op : kPrefixes) {
    if (!in_.accept(operator_of(op).symbol)) continue;
    const Expr value = expr(operator_of(op).precedence);
    return node(op, value->type, {value});
  }
  if (in_.accept("True")) return bool_constant(true);
  if (in_.accept("False")) return bool_constant(false);
  if (in_.accept("(")) {
    Expr inner = expr();
    in_.expect(")");
    return inner;
  }
  const std::string_view start = in_.rest();
  if (start.empty() || !(start[0] == '"' || is_word_part(start[0]))) in_.fail("an expression");
  const Name word = name();
  // A comparison is written with spaces, so `load<` cannot be one.
  const bool is_known = vars.contains(word) || buffers.contains(word);
  const std::string_view next = start.substr(std::min(word.first.size(), start.size()), 1);
  const bool has_parameter = next == "<" && (!is_known || start.starts_with("load<") || start.starts_with("pack<") ||
                                             start.starts_with("lane<") || start.starts_with("reinterpret<"));
  if (start[0] != '"' && (next == "(" || next == "." || has_parameter)) return call(word.first);
  return buffers.contains(word) ? element(word) : var(word);
}

Expr ExprReader::number(std::optional<DType> type) {
  const std::string_view digits = in_.number();
  int64_t integer = 0;
  uint64_t natural = 0;
  double real = 0;
  Expr value;
  if ((!type || !type->is_float()) && (converts(digits, integer) || (type == kUInt64 && converts(digits, natural)))) {
    value = type ? int_constant(*type, natural != 0 ? static_cast<int64_t>(natural) : integer) : Expr(integer);
  } else if (type = type.value_or(kFloat32); type->is_float() && converts(digits, real)) {
    // `constant` would saturate the infinity of an 8-bit type.
    value = std::isfinite(real) ? constant(*type, real)
                                : Expr({.op = Op::FloatConstant, .type = *type, .float_value = real});
  } else {
    throw CompileError(in_.here(), "{} is not a value of {}", digits, *type);
  }
  in_.skip(digits.size());
  return value;
}

Expr ExprReader::element(const Name& name) {
  const Buffer found = buffer(name);
  std::vector<Expr> indices = in_.accept("[") ? list("]") : std::vector<Expr>();
  return Expr({.op = Op::Load, .type = found->dtype, .args = std::move(indices), .buffer = found});
}

std::vector<Expr> ExprReader::arguments(size_t fewest, size_t most) {
  std::vector<Expr> args = list(")");
  if (args.size() >= fewest && args.size() <= most) return args;
  throw CompileError(in_.here(), "{} arguments are given where {} are needed", args.size(), fewest);
}

Expr ExprReader::call(const std::string& function) {
  if (const std::optional<DType> to = parse_dtype(function)) {
    size_t mode = kCastModes.size() - 1;
    while (mode > 0 && !in_.accept(kCastModes[mode])) --mode;
    in_.expect("(");
    const size_t digits = in_.number().size();
    if (mode > 0 || digits == 0 || !in_.rest().substr(digits).starts_with(')')) {
      return node(Op::Cast, *to, arguments(1, 2), static_cast<int64_t>(mode));
    }
    Expr value = number(to);
    in_.expect(")");
    return value;
  }

  DType parameter = function == "address_of" ? kHandle : kUInt32;
  int64_t lane = 0;
  if (function == "load" || function == "pack" || function == "reinterpret" || function == "lane") {
    in_.expect("<");
    function == "lane" ? void(lane = in_.integer()) : void(parameter = type());
    in_.expect(">");
  }
  in_.expect("(");
  if (function == "load" || function == "address_of" || function == "shared_address") {
    ExprNode access = *element(name());
    in_.expect(")");
    access.op = function == "load" ? Op::Load : function == "address_of" ? Op::AddressOf : Op::SharedAddress;
    access.type = parameter;
    return Expr(std::move(access));
  }
  if (function == "pack") return node(Op::Pack, parameter, arguments(1, parameter.lanes));
  if (function == "reinterpret") return node(Op::Reinterpret, parameter, arguments(1, 1));
  if (function == "lane") {
    const Expr vector = arguments(1, 1)[0];
    return node(Op::Lane, vector->type.element(), {vector}, lane);
  }
  if (const std::optional<MathFunction> found = math_function_named(function)) {
    const size_t count = operand_count(*found) + (takes_rounding(*found) ? 1 : 0);
    return math(*found, arguments(count, count));
  }
  static const std::map<std::string, Op> kOthers{{"truncdiv", Op::TruncDiv},
                                                 {"truncmod", Op::TruncMod},
                                                 {"min", Op::Min},
                                                 {"max", Op::Max},
                                                 {"if_then_else", Op::Select}};
  if (!kOthers.contains(function)) throw CompileError(in_.here(), "`{}` is not a function", function);
  const size_t count = kOthers.at(function) == Op::Select ? 3 : 2;
  const std::vector<Expr> args = arguments(count, count);
  return node(kOthers.at(function), args.back()->type, args);
}

}  // namespace tileweave::ir
