#pragma once

#include <cstdint>

#include "support/rank_table.h"

/// The SHMEM library: four device functions through which a kernel reaches ranks that it has not mapped. NVSHMEM is
/// behind them on a GPU, and the simulator has its own.
///
/// For such a rank the table holds no distance but a *tag*, which lies in address bits that no memory uses. So a
/// kernel works out a remote address as it always does, and gets the local address with the rank on top. The same
/// tile IR serves both ways, and only its lowering differs.
///
///     void* tw_shmem_transfer(void* to, const void* from, long long bytes, int thread, int threads, int flags)
///     void* tw_shmem_store(void* to, unsigned long long value, int flags)
///     void tw_shmem_order(int completes)     Orders the puts to each rank, or completes all puts and gets.
///     void tw_shmem_acquire(void* flag)      Makes readable what came before a signal that has been seen.
///
/// The first two return null if they have done the work. Otherwise they return the address at which the remote
/// operand is mapped, and the kernel does it.
namespace tileweave::shmem_library {

/// Above this bit an address has 0, or 1 plus a rank.
inline constexpr int kRankShift = 48;
inline constexpr uint64_t kRankMask = 0x7ff;
static_assert(rank_table::kMaxRanks <= kRankMask);
/// In an address: the rank counts as on another node, even if it could be mapped.
inline constexpr int kFarBit = 59;

constexpr int64_t distance_for(int rank, bool far) {
  return ((int64_t{rank} + 1) << kRankShift | int64_t{far} << kFarBit) / rank_table::kGranule;
}

// The flags of a transfer.
inline constexpr int kGets = 1, kDeferred = 2;
// Those of a store, which has 8 bytes unless it is narrow.
inline constexpr int kAdds = 1, kReleases = 2, kNarrow = 4;

}  // namespace tileweave::shmem_library
