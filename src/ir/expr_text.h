#pragma once

#include <string>

#include "ir/buffer.h"

namespace tileweave::ir {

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

 private:
  std::string operand(const Expr& expr, int weakest_precedence);
  std::string primary(const Expr& expr);
  std::string constant_text(const Expr& expr) const;
};

}  // namespace tileweave::ir
