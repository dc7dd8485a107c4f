#pragma once

#include "sim/memory.h"

/// The happens-before edges that atomic and volatile accesses and fences make.
namespace tileweave::sim {

/// After a strong read of `place`: learns what was released there, now if it acquires, else at the next fence.
void order_after_read(Warp& warp, const Instruction& instruction, const Place& place);

/// With a strong write of `place`: publishes the warp's past if it releases, else its past up to the last fence.
void order_before_write(Warp& warp, const Instruction& instruction, const Place& place);

/// `fence` and `membar`.
void order_by_fence(Warp& warp, const Instruction& instruction);

/// Adds to `clock` what an arrival at a barrier publishes.
void release_into(Clock& clock, Warp& warp, bool relaxed);

}  // namespace tileweave::sim
