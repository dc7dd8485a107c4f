#pragma once

#include <array>
#include <string>

#include "ir/buffer.h"

namespace tileweave::ir {

struct Operator {
  std::string_view symbol;
  int precedence = 0;  // Python's order; 0 for what is not written as an operator.
};

inline constexpr int kComparison = 4;
Operator operator_of(Op op);

/// What follows the type in a cast, by `CastMode`.
inline constexpr auto kCastModes = std::to_array<std::string_view>({"", ".rn", ".rz", ".rp", ".rm", ".rs", ".nosat"});

/// Writes expressions in the language's syntax. By default it uses the user's names and leaves out the types of
/// integer constants, which suits messages.
class ExprWriter {
 public:
  virtual ~ExprWriter() = default;

  std::string text(const Expr& expr) { return operand(expr, 0); }
  std::string list(const std::vector<Expr>& exprs);

 protected:
  virtual std::string name(const Var& var) { return var->name; }
  virtual std::string name(const Buffer& buffer) { return buffer->name; }
  virtual bool shows_all_types() const { return false; }
  /// `-(1)` and `int64((1))` are then operations on a constant, whereas `-1` and `int64(1)` are constants.
  virtual bool is_for_parsing() const { return false; }

 private:
  std::string operand(const Expr& expr, int weakest_precedence);
  std::string sole_operand(const Expr& expr, int weakest_precedence);
  std::string primary(const Expr& expr);
  std::string constant_text(const Expr& expr) const;
};

}  // namespace tileweave::ir
