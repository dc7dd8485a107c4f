#pragma once

#include <functional>
#include <set>

#include "analysis/compilation_unit.h"

namespace tileweave::analysis {

/// Finds the values and the control flow that may differ from one thread of a block to another.
///
/// A value varies if it depends on the thread index, on a parallel loop's variable, on the result of an effect, or on a
/// load from a buffer that `source_varies` names. A local buffer varies if anything varying decides what it holds.
class Variance {
 public:
  Variance(const CompilationUnit& unit, std::function<bool(const ir::Buffer&)> source_varies,
           std::set<ir::Buffer> alike = {});

  /// Between the threads of a block, which all see the same shared and global memory, and the same `alike` fragments.
  static Variance among_threads(const CompilationUnit& unit, std::set<ir::Buffer> alike = {});

  /// As if `var` varied too. `body` is that of the unit.
  Variance and_with(const ir::Var& var, const ir::Block& body) const;

  bool varies(const ir::Expr& expr) const;
  bool varies(const ir::Buffer& buffer) const;
  /// Whether threads that reach `stmt` together may take different paths through its blocks.
  bool diverges(const ir::Stmt& stmt) const;
  /// Whether some threads may return while others go on.
  bool returns_diverge() const { return returns_diverge_; }

 private:
  struct Flow {
    bool diverged = false;
    bool diverged_in_range = false;  // Among the threads of the innermost `ThreadScope`.
    bool parallel = false;
  };

  void settle(const ir::Block& body);
  void propagate(const ir::Block& block, Flow flow);
  bool has_divergent_jump(const ir::Block& block) const;

  std::function<bool(const ir::Buffer&)> source_varies_;
  std::set<ir::Buffer> alike_;
  std::set<ir::Var> vars_;
  std::set<ir::Buffer> locals_;
  std::set<ir::Buffer> seen_across_ranges_;  // Read by threads of which only some have written them.
  bool returns_diverge_ = false;
};

}  // namespace tileweave::analysis
