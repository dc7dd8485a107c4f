#pragma once

#include <functional>
#include <optional>

#include "analysis/compilation_unit.h"

namespace tileweave::analysis {

/// What holds at one point of a kernel.
struct Site {
  arith::Facts facts;
  ir::Var thread;
  layout::ThreadRange threads;  // The active ones.
  int loop_depth = 0;

  static Site at_start(const CompilationUnit& unit);

  /// Moves past `stmt` to the next statement of its block.
  void step_over(const ir::Stmt& stmt);
  /// The start of one of the blocks of `stmt`, numbered as its `fields` lists them.
  Site inside(const ir::Stmt& stmt, int block = 0) const;
  Site narrowed_to(layout::ThreadRange range) const;
};

/// Visits every statement, parents first.
void walk(const ir::Block& block, Site site, const std::function<void(const ir::Stmt&, const Site&)>& visit);

/// Replaces each statement for which `change` returns something, and looks inside the others.
ir::Block rewrite(const ir::Block& block, Site site,
                  const std::function<std::optional<ir::Block>(const ir::Stmt&, const Site&)>& change);

/// `stmt` with each of its own blocks changed.
ir::Stmt map_blocks(const ir::Stmt& stmt, const Site& site,
                    const std::function<ir::Block(const ir::Block&, const Site&)>& change);

bool is_loop(const ir::Stmt& stmt);
/// Whether `stmt` holds a jump that leaves it.
bool escapes(const ir::Stmt& stmt);

}  // namespace tileweave::analysis
