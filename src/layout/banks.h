#pragma once

#include <array>
#include <cstdint>

#include "layout/thread_range.h"

/// Shared memory has 32 banks, and consecutive 4-byte words lie in consecutive banks. A bank gives one word in each
/// pass, to any number of lanes. One pass also serves at most 128 bytes' worth of lanes: a whole warp that moves up to
/// 4 bytes each, half a warp for 8, and a quarter for 16. Lanes conflict only within such a group.
///
/// So 32 lanes that read a column of a 32 x 32 float tile take 32 passes, and 1 if the rows have 33 elements.
namespace tileweave::layout {

/// A value for each lane of a warp.
using Lanes = std::array<int64_t, kWarpSize>;
/// A bit for each.
using LaneMask = uint32_t;

struct BankPasses {
  int passes = 0;
  int least = 0;  // What it would take without conflicts.
  int ways = 0;   // The passes of the worst group; 1 is free of conflicts.
};

/// For one instruction in which each `active` lane moves `bytes` bytes at its address.
BankPasses count_bank_passes(const Lanes& addresses, LaneMask active, int bytes);

}  // namespace tileweave::layout
