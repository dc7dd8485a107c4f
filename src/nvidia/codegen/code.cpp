#include "nvidia/codegen/code.h"

#include <array>
#include <charconv>

#include "support/text.h"

namespace tileweave::codegen {
namespace {

Precedence precedence_of(std::string_view symbol) {
  if (symbol == "*" || symbol == "/" || symbol == "%") return Precedence::Product;
  if (symbol == "+" || symbol == "-") return Precedence::Sum;
  if (symbol == "&&" || symbol == "||") return Precedence::Logical;
  const bool is_bitwise = symbol == "&" || symbol == "|" || symbol == "^" || symbol == "<<" || symbol == ">>";
  return is_bitwise ? Precedence::Bitwise : Precedence::Comparison;
}

}  // namespace

std::string enclosed(const Code& code, Precedence needed) {
  return code.precedence < needed ? "(" + code.text + ")" : code.text;
}

Code infix(const Code& a, std::string_view symbol, const Code& b, DType type) {
  const Precedence own = precedence_of(symbol);
  Precedence needed = static_cast<Precedence>(static_cast<int>(own) + 1);
  if (own == Precedence::Bitwise) needed = Precedence::Prefix;
  if (own == Precedence::Comparison) needed = Precedence::Sum;
  const bool is_arithmetic = own == Precedence::Sum || own == Precedence::Product;
  const bool chains =
      a.precedence == own && (is_arithmetic || (a.outermost == symbol && own != Precedence::Comparison));
  std::string text = chains ? a.text : enclosed(a, needed);
  text.append(" ").append(symbol).append(" ").append(enclosed(b, needed));
  return {std::move(text), type, own, symbol};
}

Code prefix(std::string_view symbol, const Code& operand, DType type) {
  const bool would_merge = symbol == "-" && operand.text.starts_with('-');
  const std::string text = enclosed(operand, would_merge ? Precedence::Primary : Precedence::Prefix);
  return {std::string(symbol) + text, type, Precedence::Prefix};
}

Code conditional(const Code& condition, const Code& then, const Code& otherwise) {
  return {
      format("{} ? {} : {}", enclosed(condition, Precedence::Logical), enclosed(then, Precedence::Logical), otherwise),
      then.type, Precedence::Conditional};
}

Code call(std::string_view function, const std::vector<Code>& args, DType type) {
  return {format("{}({})", function, join(args)), type};
}

Code number(int64_t value) {
  return {std::to_string(value), kInt32, value < 0 ? Precedence::Prefix : Precedence::Primary};
}

std::string hexadecimal(uint64_t value) {
  std::array<char, 16> digits{};
  return "0x" + std::string(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value, 16).ptr);
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (letter == '\n') {
      literal += "\\n";
    } else if (letter == '"' || letter == '\\' || (letter == '?' && literal.back() == '?')) {
      literal += {'\\', letter};
    } else if (byte < ' ' || byte > '~') {
      literal += format("\\{}{}{}", byte >> 6, (byte >> 3) & 7, byte & 7);
    } else {
      literal += letter;
    }
  }
  return literal + '"';
}

}  // namespace tileweave::codegen
