#pragma once

#include "frontend/builder.h"

/// Counting the iterations of `range(start, stop, step)` without overflow, for a step of either sign.
///
/// The expressions are written so that the simplifier reduces them to `ceil_div(stop - start, step)` and
/// `start + iteration * step` wherever it can bound the operands.
namespace tileweave::frontend {

/// `value`, which must be an integer, as an int32 or int64, or as a uint64 if it may not fit those.
Expr loop_bound(const Expr& value, std::string_view role);

/// The number of iterations, which is zero or less if there are none. The members of `range` come from `loop_bound`.
/// A loop whose bounds are int32 counts in int32, and so makes at most 2^31 - 1 iterations.
Expr trip_count(const LinearFacts& facts, const LoopRange& range);

/// The loop's value in the iteration of this number.
Expr value_in_iteration(const LinearFacts& facts, const LoopRange& range, const Expr& iteration);

}  // namespace tileweave::frontend
