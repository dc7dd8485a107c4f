#pragma once

#include <map>

#include "ir/buffer.h"
#include "ir/scanner.h"

namespace tileweave::ir {

/// Reads what `ExprWriter` writes with all types shown. It folds and promotes nothing.
class ExprReader {
 public:
  /// `x` or `x#2`: the name that a variable or buffer has, and the number that tells it from others of that name.
  using Name = std::pair<std::string, int64_t>;

  explicit ExprReader(Scanner& scanner) : in_(scanner) {}

  Expr expr(int weakest_precedence = 1);
  /// `a, b` and then `close`.
  std::vector<Expr> list(std::string_view close);
  Name name();
  DType type();
  Var var(const Name& name);
  Buffer buffer(const Name& name);

  std::map<Name, Var> vars;
  std::map<Name, Buffer> buffers;

 private:
  Expr operand();
  Expr number(std::optional<DType> type);
  Expr element(const Name& name);
  Expr call(const std::string& function);
  std::vector<Expr> arguments(size_t fewest, size_t most);

  Scanner& in_;
};

}  // namespace tileweave::ir
