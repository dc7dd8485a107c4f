#pragma once

#include <cstdint>

/// The rank table: 64-bit words at the start of each rank's heap, which tell a kernel where it is. Its address is a
/// kernel argument, so one loaded module serves any heap and any rank. Compiled code depends on this layout.
namespace tileweave::rank_table {

inline constexpr int kMaxRanks = 1024;
/// Heaps, and everything in them, start at multiples of this many bytes.
inline constexpr int64_t kGranule = 256;

/// The heaps of a node lie whole pages apart, which lets one TMA descriptor reach them all.
inline constexpr int kPageBits = 21;
inline constexpr int64_t kPage = int64_t{1} << kPageBits;

inline constexpr int kRank = 0;
inline constexpr int kSize = 1;
inline constexpr int kTimeout = 2;       // In nanoseconds; 0 waits for ever.
inline constexpr int kWaitRecord = 3;    // The address of a `WaitRecord`.
inline constexpr int kExpired = 4;       // Claimed by the first thread whose wait times out.
inline constexpr int kNodeSize = 5;      // Each node has this many consecutive ranks.
inline constexpr int kGridArrivals = 6;  // Counts blocks, for a barrier of all blocks of all ranks.
/// For each team of more than one rank, how many of its barriers this rank has entered.
inline constexpr int kBarrierCounts = 8, kTeams = 3;
inline constexpr int kOwnTurn = 16, kCommonTurn = 17;  // See runtime/turn_check.h.
/// For each rank, how many granules its heap lies beyond this one, or a tag; see shmem_library.h.
inline constexpr int kDistances = 32;
/// For each team and rank, the last barrier that the rank has entered.
inline constexpr int kArrivals = kDistances + kMaxRanks;
inline constexpr int kWords = kArrivals + kTeams * kMaxRanks;
inline constexpr int64_t kBytes = int64_t{kWords} * 8;
static_assert(kBytes % kGranule == 0);

/// The timeout of a kernel that has no heap.
inline constexpr int64_t kDefaultTimeout = 60'000'000'000;

/// In memory that the host can still read after a trap.
struct WaitRecord {
  int64_t abandoned;  // Set by the host when a rank has failed: waits then end without their flag.
  int64_t timed_out, awaited, seen;
};

/// The two families of primitives. A program may give each a heap of its own.
enum class Family : uint8_t { Peer, Shmem };
inline constexpr int kFamilies = 2;

}  // namespace tileweave::rank_table
