#pragma once

#include "analysis/site.h"
#include "ir/tile_ops.h"
#include "layout/projection.h"
#include "layout/spread.h"

namespace tileweave::passes {

using FragmentLayouts = std::map<ir::Buffer, layout::RegisterLayout>;

struct FragmentAccess {
  ir::Buffer fragment;
  layout::Subscript subscript;
  bool writes = false;
  bool covers_loop = false;  // Each iteration has an element of its own.
  int64_t repeats = 1;       // In each iteration, by the serial loops around it.
};

/// What choosing a layout needs to know about a `Parallel` loop.
class LoopSummary {
 public:
  LoopSummary(const ir::Stmt& parallel, const analysis::Site& site);

  const std::vector<FragmentAccess>& accesses() const { return accesses_; }
  int64_t iterations() const;
  /// Whether it sweeps a part of some fragment, and gives all threads equal work.
  bool shares_out_a_slice() const;
  /// Whether it leaves threads idle, and picks from a larger fragment that is not `known`. If that followed the loop,
  /// all those threads would hold the same elements.
  bool would_replicate_a_tile(const FragmentLayouts& known) const;
  bool touches_memory() const { return touches_memory_; }

  /// The tensor, if any, whose rows make the loop's vectors narrower.
  const ir::Buffer& misaligned() const { return misaligned_; }

  /// From now on, where nothing decides its layout, threads take all of a row before the next.
  void fill_rows() { hints_.fills_rows = true; }

  /// The layout that leaves the fewest bytes of `known` fragments unserved.
  layout::RegisterLayout choose_layout(const FragmentLayouts& known) const;
  /// Those of the `known` fragments that a loop with this layout cannot reach in registers.
  std::set<ir::Buffer> unserved(const layout::RegisterLayout& loop, const FragmentLayouts& known) const;
  /// What the best layout sends through shared memory.
  int64_t converted_bytes(const FragmentLayouts& known) const;
  /// Roughly how long a thread takes with the best layout, conversions included, in accesses to its registers.
  double steps(const FragmentLayouts& known) const;
  /// A layout in which threads divide only the variables of `access`, and so each can walk along its other axes.
  layout::RegisterLayout layout_around(const FragmentAccess& access) const;

 private:
  void note_accesses(const ir::Block& block, analysis::Site site, int64_t repeats);
  void note_own_accesses(const ir::Stmt& stmt, const analysis::Site& site, int64_t repeats);
  bool spans_loop(const std::vector<ir::Expr>& indices, const analysis::Site& site) const;
  void note_memory_access(const ir::Access& access, const analysis::Site& site);
  bool may_replicate(const std::set<ir::Buffer>& converted) const;

  std::vector<ir::Var> vars_;
  std::set<ir::Var> contiguous_vars_;  // Each walks along the rows of some tile in memory; two make a transpose.
  std::set<ir::Var> inner_names_;
  std::vector<int64_t> extents_;
  layout::ThreadRange threads_;
  int loop_depth_;
  ir::Effects effects_;
  std::vector<FragmentAccess> accesses_;
  layout::SpreadHints hints_;
  int hint_rank_ = 0;  // Of the access that `hints_.contiguous_axis` follows.
  ir::Buffer misaligned_;
  bool touches_memory_ = false;
  bool binds_effect_ = false;
  bool carries_state_ = false;  // Each iteration changes something of its thread's own, such as a random stream.
};

}  // namespace tileweave::passes
