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

/// `fence.mbarrier_init`: a release fence for the cluster that covers the warp's `mbarrier.init`s, and nothing else.
void publish_mbarrier_inits(Warp& warp);

/// Adds to `clock` what an arrival at a barrier publishes.
void release_into(Clock& clock, Warp& warp);

/// An arrival at an mbarrier, of the given scope.
///
/// By the PTX memory model, one at another block's mbarrier orders nothing unless it and the wait both have the scope
/// of the cluster. But that scope is slow, and kernels everywhere hand back buffers without it. So a narrower arrival
/// is taken to say that earlier accesses are over, and only fails to publish what they wrote.
void release_into(Mbarrier& mbarrier, Warp& warp, Scope scope = Scope::Block, bool relaxed = false);

/// After a successful wait for an mbarrier: learns what it released, now if it acquires, else at the next fence.
void order_after_wait(Warp& warp, const Instruction& instruction, const Mbarrier& mbarrier);

}  // namespace tileweave::sim
