#pragma once

#include <map>
#include <optional>

#include "analysis/site.h"
#include "ir/control.h"

namespace tileweave::analysis {

/// The dependences between the statements of a loop's body, which are its nodes, numbered in source order.
///
/// An edge has a distance: how many iterations after its source its target runs. In
///
///     0: tile = a[k]    1: sum += tile    2: a[k + 2] = sum
///
/// 0 -> 1 and 1 -> 2 have distance 0, and 2 -> 0 has distance 2. 1 -> 0 has distance 1, since `tile` is overwritten,
/// but only distance 3 if `tile` has three slots. Edges are worked out when they are asked for, since a scheduler moves
/// few of a long body's statements.
class DependenceGraph {
 public:
  using Node = size_t;
  /// The buffers that have one slot for each of so many consecutive iterations.
  using Depths = std::map<ir::Buffer, int>;

  /// `site` is the start of the body. `kernel_effects` sums up the whole kernel.
  DependenceGraph(const ir::For& loop, Site site, const CompilationUnit& unit, const ir::Effects& kernel_effects);

  size_t size() const { return loop_.body.size(); }
  const ir::Stmt& statement(Node node) const { return loop_.body[node]; }
  const ir::Effects& effects(Node node) const { return nodes_[node].effects; }

  /// Whether the node only names or states something that could be worked out in any iteration. It has no edges.
  bool is_recomputable(Node node) const { return nodes_[node].is_recomputable; }
  /// Whether `user` reads a variable that `source` binds, and that cannot be recomputed.
  bool passes_value(Node source, Node user) const;
  /// Whether `later`, `distance` iterations on, must stay after `earlier`.
  bool orders(Node earlier, Node later, int distance, const Depths& depths = {}) const;

 private:
  /// The first and last index along one axis, in terms of the loop's variable and of values from outside the loop.
  struct Span {
    ir::Expr first, last;
  };
  struct Footprint {
    ir::Access access;
    std::vector<std::optional<Span>> spans;  // By axis; none if indices say nothing about addresses.
  };
  struct Facets {
    ir::Effects effects;  // Summarised.
    std::vector<ir::Var> bindings;
    bool is_recomputable = false;
    bool synchronizes_beyond_block = false;
    mutable std::optional<std::vector<Footprint>> footprints;
  };

  bool is_ordered_by(Node synchronizer, Node node, const Depths& depths) const;
  bool regions_conflict(Node earlier, Node later, int distance, const ir::Buffer& buffer) const;
  const std::vector<Footprint>& footprints(Node node) const;
  std::optional<Span> span_of(const ir::Expr& origin, const ir::Expr& extent, const arith::Facts& facts) const;

  const ir::For& loop_;
  Site site_;
  const CompilationUnit& unit_;
  const ir::Effects& kernel_effects_;
  std::set<ir::Var> inner_vars_;
  std::vector<Facets> nodes_;
};

}  // namespace tileweave::analysis
