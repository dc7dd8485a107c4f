#pragma once

#include "passes/distribute/loop_forms.h"
#include "passes/distribute/loop_summary.h"

namespace tileweave::passes {

/// The first step of a fold, in which each thread combines its own elements into `partial`.
struct Gathering {
  Gathering(const Fold& fold, const Location& at, const analysis::Site& site, const FragmentLayouts& layouts);

  const ir::Parallel& parallel() const { return *loop.as<ir::Parallel>(); }
  /// That of a tile whose element at `indices` each iteration is to have at hand.
  std::optional<layout::RegisterLayout> layout_of(const ir::Buffer& tile, const std::vector<ir::Expr>& indices,
                                                  const analysis::Site& site) const;

  ir::Buffer partial;
  std::vector<ir::Expr> element;  // Of `partial`, in one iteration.
  ir::Stmt loop;
  LoopSummary summary;
  layout::RegisterLayout layout;
};

}  // namespace tileweave::passes
