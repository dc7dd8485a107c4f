#pragma once

#include <map>
#include <set>

#include "ir/function.h"

namespace tileweave::compiler {

/// For each tensor, a condition on launch-time values without which no code mentions it. The launcher may take None for
/// a tensor whose condition is false: `bias`, say, if all its loads are under `if has_bias and i < n:`.
class AccessConditions {
 public:
  /// `known` are the variables that the launcher can read.
  explicit AccessConditions(std::set<ir::Var> known) : known_(std::move(known)) {}

  /// Takes in `body`, which is that of `kernel` or has been lowered from it. Its storage counts as what `stands_for`
  /// gives, if that has it.
  void add(const ir::Kernel& kernel, const ir::Block& body, std::map<ir::Buffer, ir::Buffer> stands_for = {});

  /// It has one value on the device and in 64-bit arithmetic.
  ir::Expr of(const ir::Buffer& tensor) const;

 private:
  void visit(const ir::Block& block, const ir::Expr& path);
  void visit(const ir::Expr& expr, const ir::Expr& path);
  void note(const ir::Buffer& buffer, const ir::Expr& path);
  /// `path`, and what the launcher can tell from `condition` having `value`.
  ir::Expr within(const ir::Expr& path, const ir::Expr& condition, bool value) const;
  ir::Expr implied(const ir::Expr& condition, bool value, int& budget) const;
  /// An empty handle if the launcher cannot compute it.
  ir::Expr at_launch(const ir::Expr& expr, int& budget) const;

  std::set<ir::Var> known_;
  std::map<ir::Var, ir::Expr> lets_;
  std::map<ir::Buffer, ir::Buffer> stands_for_;
  std::map<ir::Buffer, std::vector<ir::Expr>> paths_;  // Any of them leads to a mention.
};

}  // namespace tileweave::compiler
