#pragma once

#include "analysis/dependence_graph.h"

/// A schedule says when each statement of a loop runs. It is the one way in which work moves across iterations.
///
/// The scheduled loop runs in rounds. In round `r`, a step of stage `s` does the work of iteration `r - s`, so a
/// negative stage runs ahead and a positive one behind. For attention, whose loads a producer makes:
///
///     stage 0   acquire K;  S = Q K;  release K
///     stage 1   acquire V;  O += P V;  release V     The previous iteration's product is issued here,
///     stage 0   softmax of S;  P = S;  rescale O     and runs under this iteration's scalar work.
///
/// Heuristics propose moves (schedule_loops.cpp), `is_legal` holds each against the loop's dependences, and `expand`
/// writes the result as prologue, steady state and epilogue.
namespace tileweave::passes {

using analysis::DependenceGraph;

struct Step {
  DependenceGraph::Node node = 0;
  int stage = 0;
  /// A load that may land at any time before its own iteration begins. All such steps of a loop have one stage.
  bool is_asynchronous = false;
  /// A wait that passes at once if nothing is under way, and so needs no guard in rounds that have no work for it.
  bool is_harmless = false;
};

struct Schedule {
  std::vector<Step> steps;         // Each node once, in the order of one round.
  DependenceGraph::Depths depths;  // Of the buffers that become rings.
  /// The first round gets code of its own, so that the steady state runs stage 1 without a branch.
  bool peels_first_round = false;
  /// Asynchronous loads run one stage less far ahead than their rings allow, so a product may outlast its round.
  bool products_run_on = false;

  /// Every statement at stage 0, in source order.
  static Schedule sequential(const DependenceGraph& graph);

  bool is_sequential() const;
  size_t position_of(DependenceGraph::Node node) const;
  /// Replaces the step of the same node with `step`, just ahead of the step that is now at `position`.
  void move(const Step& step, size_t position);
};

/// Whether the schedule keeps every dependence from or to the nodes in `moved`.
bool is_legal(const Schedule& schedule, const DependenceGraph& graph, const std::vector<DependenceGraph::Node>& moved);

/// The statements that replace `loop`. Adds the schedule's rings to `unit`.
ir::Block expand(const Schedule& schedule, const DependenceGraph& graph, const ir::Stmt& loop,
                 analysis::CompilationUnit& unit);

}  // namespace tileweave::passes
