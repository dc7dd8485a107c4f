#pragma once

#include "arith/knowledge.h"

namespace tileweave::arith {

/// Tries to show that `sum >= 0`, with a small fixed amount of work.
///
/// A goal holds if intervals say so. Otherwise it follows from the goal minus anything known not to be negative, so
/// the search subtracts facts that cancel one of its atoms. From `k < (n + 63) / 64`, the goal `n - 64k - 1` becomes
/// `n + 63 - 64 * ((n + 63) / 64)`, and by the meaning of the quotient that becomes 0.
bool proves_non_negative(const Knowledge& known, const Sum& sum);

}  // namespace tileweave::arith
