#include "passes/schedule/schedule.h"

#include <algorithm>

namespace tileweave::passes {

using Node = DependenceGraph::Node;

Schedule Schedule::sequential(const DependenceGraph& graph) {
  Schedule schedule;
  for (Node node = 0; node < graph.size(); ++node) schedule.steps.push_back({node});
  return schedule;
}

bool Schedule::is_sequential() const {
  return std::ranges::all_of(steps, [](const Step& step) { return step.stage == 0; }) &&
         std::ranges::is_sorted(steps, {}, &Step::node);
}

size_t Schedule::position_of(Node node) const { return std::ranges::find(steps, node, &Step::node) - steps.begin(); }

void Schedule::move(const Step& step, size_t position) {
  const size_t old = position_of(step.node);
  steps.insert(steps.begin() + static_cast<ptrdiff_t>(position), step);
  steps.erase(steps.begin() + static_cast<ptrdiff_t>(old < position ? old : old + 1));
}

bool is_legal(const Schedule& schedule, const DependenceGraph& graph, const std::vector<Node>& moved) {
  const std::vector<Step>& steps = schedule.steps;
  const auto keeps_edges = [&](size_t from, size_t to) {
    const Step& source = steps[from];
    const Step& target = steps[to];
    // A variable lives for one round, and outside stage 0 only until the stage changes.
    const auto differs = [&](const Step& step) { return step.stage != source.stage; };
    if (graph.passes_value(source.node, target.node) &&
        (to < from || differs(target) || (source.stage != 0 && std::any_of(&source, &target, differs)))) {
      return false;
    }
    // The target overtakes the source if they are fewer iterations apart than this.
    const int source_stage = source.is_asynchronous ? 0 : source.stage;
    // An asynchronous load is ordered only by the barrier at the start of its round.
    const bool target_is_first = (from > to || target.is_asynchronous) && !source.is_asynchronous;
    const int safe_distance = source_stage - target.stage + (target_is_first ? 1 : 0);
    for (int distance = source.node < target.node ? 0 : 1; distance < safe_distance; ++distance) {
      if (graph.orders(source.node, target.node, distance, schedule.depths)) return false;
    }
    return true;
  };
  return std::ranges::all_of(moved, [&](Node node) {
    const size_t position = schedule.position_of(node);
    for (size_t other = 0; other < steps.size(); ++other) {
      if (other != position && (!keeps_edges(position, other) || !keeps_edges(other, position))) return false;
    }
    return true;
  });
}

}  // namespace tileweave::passes
