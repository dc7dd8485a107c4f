#pragma once

#include "sim/memory.h"

namespace tileweave::sim {

/// The mbarrier at an address. Fails unless one has been initialised there.
Mbarrier& mbarrier_at(Warp& warp, int lane, Space space, uint64_t address, AccessRecorder& recorder);

/// A recorder for `mbarrier_at`.
inline AccessRecorder mbarrier_use(Warp& warp, Mask lanes) { return {warp, lanes, false, Scope::None, Unit::Mbarrier}; }

/// Notes that `copy`, which `warp` issues now, will complete on the mbarrier.
void begin_transaction(Warp& warp, Mbarrier& mbarrier, const Access& copy);
void complete_transaction(Launch& launch, Mbarrier& mbarrier, uint64_t bytes);

void arrive(Warp& warp, int lane, Mbarrier& mbarrier, uint32_t count);
/// An arrival that the instruction of `cause` has set off earlier.
void arrive(Launch& launch, const Access& cause, Mbarrier& mbarrier, uint32_t count);

}  // namespace tileweave::sim
