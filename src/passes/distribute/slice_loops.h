#pragma once

#include "analysis/variance.h"
#include "passes/distribute/loop_summary.h"

/// A loop over one slice of a fragment cannot give all threads work if only some of them hold that slice. It can run
/// over the whole fragment instead, and skip the rest:
///
///     parallel(j < 64): x[row, j] = a[j]    ->    parallel(i < 16, j < 64): if i == row: x[i, j] = a[j]
///
/// That costs a test for each register, where a layout conversion would store and load every one.
namespace tileweave::passes {

/// `parallel` as a loop over the fragment of `slice`, which is one of its accesses. Fails unless that sweeps a box,
/// which is the same for all threads.
std::optional<ir::Stmt> over_whole_fragment(const ir::Stmt& parallel, const FragmentAccess& slice,
                                            const analysis::Site& site, const analysis::Variance& variance);

}  // namespace tileweave::passes
