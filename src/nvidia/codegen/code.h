#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/dtype.h"

namespace tileweave::codegen {

/// How tightly a C++ expression binds, weakest first. The bitwise operators share a level, since readers want
/// parentheses between any two of them.
enum class Precedence : uint8_t { Conditional, Logical, Comparison, Bitwise, Sum, Product, Prefix, Primary };

/// The text of a C++ expression, and the type of its value.
struct Code {
  std::string text;
  DType type;
  Precedence precedence = Precedence::Primary;
  std::string_view outermost;  // Its operator, if it is an infix expression.
};

inline std::string to_text(const Code& code) { return code.text; }

/// `code`, in parentheses if it binds less tightly than `needed`.
std::string enclosed(const Code& code, Precedence needed);

/// `symbol` must be a literal: the result keeps a view of it.
Code infix(const Code& a, std::string_view symbol, const Code& b, DType type);
Code prefix(std::string_view symbol, const Code& operand, DType type);
Code conditional(const Code& condition, const Code& then, const Code& otherwise);
Code call(std::string_view function, const std::vector<Code>& args, DType type);
Code number(int64_t value);
std::string hexadecimal(uint64_t value);

/// A C++ string literal that holds exactly the bytes of `text`.
std::string string_literal(std::string_view text);

}  // namespace tileweave::codegen
