#pragma once

#include "passes/distribute/loop_forms.h"

namespace tileweave::passes {

/// A sum over a tile that a loop only adds to a total, which it may also scale, as attention does:
///
///     for k: ...
///       reduce_sum(weights, row_sum)
///       total[i] = total[i] * decay[i] + row_sum[i]
///
/// That is linear, so each thread can keep the total of its own elements, and the threads need add theirs only once.
struct RunningSum {
  ir::Stmt fold;
  ir::Buffer sum, total;  // One buffer, if the fold does not clear it.
  ir::Block updates;      // The `Parallel` loops that change the total.
};

/// Those of `loop`, which is part of `kernel`.
std::vector<RunningSum> running_sums(const ir::Stmt& loop, const ir::Block& kernel);

}  // namespace tileweave::passes
