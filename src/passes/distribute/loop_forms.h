#pragma once

#include "analysis/site.h"
#include "ir/control.h"
#include "ir/tile_ops.h"

/// Tile operations written as loops, so that layout inference has just one kind of statement to understand.
namespace tileweave::passes {

/// A reduction. `loop` is one `Parallel` with one `Store`; the values of all iterations that differ only in variable
/// `dim` are combined into the element that it stores.
struct Fold {
  static constexpr std::string_view kName = "fold";
  ir::Block loop;
  int dim = 0;
  ir::Combiner combiner = ir::Combiner::Sum;
  ir::Expr identity;
  bool clear = true;

  const ir::Parallel& parallel() const { return *loop.front().as<ir::Parallel>(); }
  const ir::Store& store() const { return *parallel().body.front().as<ir::Store>(); }

  void fields(ir::Fields& f);
};

std::vector<ir::Var> make_loop_vars(size_t count);

ir::Stmt copy_as_loop(const ir::Copy& copy, const Location& at, const analysis::Site& site);
ir::Stmt fill_as_loop(const ir::Fill& fill, const Location& at, const analysis::Site& site);
ir::Stmt reduce_as_fold(const ir::Reduce& reduce, const Location& at);

/// A `Parallel` statement as one of constant extents, inside serial loops over chunks of any run-time extent.
ir::Block with_constant_extents(const ir::Stmt& parallel, const analysis::Site& site);

/// The box that `element` sweeps as `vars` run to `extents`, if each steps along an axis of its own, in order. Its
/// origin may still depend on those that also appear on another axis.
std::optional<ir::Region> box_swept_by(ir::Region element, const std::vector<ir::Var>& vars,
                                       const std::vector<ir::Expr>& extents, const arith::Facts& facts);

}  // namespace tileweave::passes
