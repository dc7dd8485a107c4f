#pragma once

#include "sim/machine.h"

namespace tileweave::sim {

/// To be called when the last thread of `block` exits. Checks that no copy and no other block may still be using its
/// shared memory, and lands what its threads left in flight.
void finish_block(Block& block);

}  // namespace tileweave::sim
