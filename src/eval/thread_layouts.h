#pragma once

#include <optional>

#include "eval/state.h"
#include "ir/annotations.h"

namespace tileweave::eval {

/// For each iteration of `loop` in row-major order, the thread of each replica, under the first of `layouts` that
/// governs it; nothing if none does. The layout's threads count from zero, and repeat over the `active` ones.
std::optional<std::vector<std::vector<int>>> threads_of_iterations(State& state, const ir::Parallel& loop,
                                                                   const std::vector<ir::AnnotateThreads>& layouts,
                                                                   const std::vector<int>& active);

}  // namespace tileweave::eval
