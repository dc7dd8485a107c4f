#pragma once

#include <map>
#include <set>

#include "ir/buffer.h"
#include "nvidia/codegen/prelude.h"

namespace tileweave::codegen {

/// How generated code reaches the storage of a buffer.
struct Storage {
  std::string name;  // A pointer or an array, unless `is_scalar`.
  DType dtype;
  bool is_scalar = false;
  bool is_const = false;
  bool may_alias = false;      // A tensor that is not `__restrict__`.
  std::string shared_address;  // The variable that holds its address in shared memory.
};

/// Writes the expressions and memory accesses of one kernel, in the names that were given to it.
class ExprWriter {
 public:
  /// In the `contended` storages, one thread may store half a byte while another reads the other half.
  ExprWriter(Prelude& prelude, std::set<ir::Buffer> contended) : prelude_(prelude), contended_(std::move(contended)) {}

  /// Gives `var` a name, and returns the one that it had.
  std::string rename(const ir::Var& var, std::string name);
  void declare(const ir::Buffer& buffer, Storage storage);

  Code write(const ir::Expr& expr);
  std::vector<Code> write(const std::vector<ir::Expr>& exprs);
  /// A pointer to the element, never to const, as the C++ type `pointee` if that is given.
  Code address(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, const std::string& pointee = "");
  std::string store(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, const Code& value);

 private:
  Code variable(const ir::Var& var) const;
  Code operation(const ir::Expr& expr);
  Code math(const ir::Expr& expr);
  Code pack(const ir::Expr& expr);
  /// `expr` where C++ will convert it to its type anyway.
  Code promoted(const ir::Expr& expr);

  Storage storage(const ir::Buffer& buffer) const;
  Code base(const ir::Buffer& buffer);
  Code index(const std::vector<ir::Expr>& indices);
  Code element(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices);
  /// The `type` that starts at the element.
  Code lvalue(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, DType type);
  Code load(const ir::Expr& expr);
  Code shared_address(const ir::Expr& expr);

  Prelude& prelude_;
  std::set<ir::Buffer> contended_;
  std::map<ir::Var, std::string> variables_;
  std::map<ir::Buffer, Storage> buffers_;
};

}  // namespace tileweave::codegen
