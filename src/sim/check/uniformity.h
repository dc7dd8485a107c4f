#pragma once

#include "sim/machine.h"

namespace tileweave::sim {

/// Fails unless `lane` has the `value` that the others among its `threads` had at the same place in `sequence`. It
/// waits for nobody, so it hides no race.
void require_uniform(Warp& warp, int lane, int sequence, int threads, uint64_t value);

}  // namespace tileweave::sim
