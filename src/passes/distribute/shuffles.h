#pragma once

#include <optional>

#include "analysis/compilation_unit.h"
#include "analysis/site.h"
#include "passes/distribute/loop_summary.h"

namespace tileweave::passes {

/// Brings the elements that a loop reads at `access`, from other registers or other lanes of its warps, into `landing`,
/// a fragment with the loop's own layout:
///
///     parallel(j): y[j] = x[j ^ 4]    ->    parallel(j): landing[j] = shuffle(x[j ^ 4]);  parallel(j): y[j] =
///     landing[j]
///
/// Fails unless all threads want the same register, as one shuffle reads the same one in every lane.
std::optional<ir::Stmt> gather_by_shuffles(const FragmentAccess& access, const layout::RegisterLayout& source,
                                           const ir::Buffer& landing, const layout::RegisterLayout& loop,
                                           const ir::Var& thread, const Location& at);

}  // namespace tileweave::passes
