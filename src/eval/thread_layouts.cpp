#include "eval/thread_layouts.h"

#include <algorithm>

#include "eval/tile_ops.h"
#include "ir/control.h"

namespace tileweave::eval {
namespace {

/// What the layout's function is applied to in `loop`, if that is known before an iteration runs.
std::optional<std::vector<ir::Expr>> arguments_in(const ir::Parallel& loop, const ir::AnnotateThreads& layout) {
  if (!layout.fragment) {
    const bool is_this_loop = std::ranges::find(loop.vars, layout.indices[0]->var) != loop.vars.end();
    return is_this_loop ? std::optional(layout.indices) : std::nullopt;
  }
  const std::vector<ir::Access> accesses = effects_of(loop.body).accesses;
  const auto first = std::ranges::find(accesses, layout.fragment, [](const auto& each) { return each.region.buffer; });
  if (first == accesses.end()) return std::nullopt;
  ir::Substitution values;
  ir::walk(loop.body, [&](const ir::Stmt& stmt) {
    const auto* let = stmt.as<ir::Let>();
    if (let != nullptr && let->var->type.is_int()) values[let->var] = substitute(let->value, values);
  });
  const std::set<ir::Var> inner = ir::bound_in(loop.body);
  std::vector<ir::Expr> arguments = first->region.origin;
  for (ir::Expr& index : arguments) {
    index = substitute(index, values);
    if (has_load(index) || mentions(index, [&](const ir::Var& var) { return inner.contains(var); }))
      return std::nullopt;
  }
  return arguments;
}

std::optional<std::vector<std::vector<int>>> assign(State& state, const ir::Parallel& loop, const ir::IndexMap& map,
                                                    const std::vector<ir::Expr>& arguments,
                                                    const std::vector<int>& active) {
  std::vector<std::vector<int>> threads;
  int span = 1;
  for_each_point(state.integers(loop.extents, active[0]), [&](const Indices& point) {
    for (size_t i = 0; i < point.size(); ++i) state.bind_uniform(loop.vars[i], point[i]);
    Indices inputs = state.integers(arguments, active[0]);
    threads.emplace_back();
    for (inputs.push_back(0); inputs.back() < state.integer(map.shape.back(), active[0]); ++inputs.back()) {
      threads.back().push_back(static_cast<int>(state.apply_map(map, inputs, active[0])[0]));
      span = std::max(span, threads.back().back() + 1);
    }
  });
  for (std::vector<int>& replicas : threads) {
    for (int& thread : replicas) {
      const auto found = std::ranges::find(active, thread, [&](int each) { return each % span; });
      // A loop that cannot observe its threads need not have those that the layout names.
      if (found == active.end()) return std::nullopt;
      thread = *found;
    }
  }
  return threads;
}

}  // namespace

std::optional<std::vector<std::vector<int>>> threads_of_iterations(State& state, const ir::Parallel& loop,
                                                                   const std::vector<ir::AnnotateThreads>& layouts,
                                                                   const std::vector<int>& active) {
  for (const ir::AnnotateThreads& layout : layouts) {
    if (const auto arguments = arguments_in(loop, layout))
      return assign(state, loop, layout.function.map(), *arguments, active);
  }
  return std::nullopt;
}

}  // namespace tileweave::eval
