#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "dist/rendezvous.h"
#include "dist/symmetric_heap.h"
#include "runtime/peer_failure.h"

namespace tileweave::dist {
namespace {

TEST(Arena, ChecksCapacityAfterAlignmentAndThenChangesNothing) {
  Arena arena(1000, 256);
  EXPECT_EQ(arena.allocate(1), 0U);
  const uint64_t history = arena.history();
  EXPECT_THROW(arena.allocate(513), HeapExhausted);
  EXPECT_THROW(arena.allocate(UINT64_MAX), HeapExhausted);
  EXPECT_EQ(arena.history(), history);
  EXPECT_EQ(arena.allocate(512), 256U);
}

TEST(Arena, NeverOverlapsRangesAndIsWholeAgainOnceAllAreReleased) {
  constexpr uint64_t kCapacity = uint64_t{1} << 40;
  Arena arena(kCapacity, 256);
  std::mt19937_64 random(1);
  std::map<uint64_t, uint64_t> live;
  for (int step = 0; step < 2000; ++step) {
    if (!live.empty() && random() % 5 < 2) {
      const auto victim = std::next(live.begin(), static_cast<ptrdiff_t>(random() % live.size()));
      arena.release(victim->first);
      live.erase(victim);
      continue;
    }
    const uint64_t bytes = random() % (uint64_t{1} << 28);
    const auto [range, is_new] = live.emplace(arena.allocate(bytes), bytes);
    ASSERT_TRUE(is_new);
    ASSERT_TRUE(std::next(range) == live.end() || range->first + bytes <= std::next(range)->first);
    ASSERT_TRUE(range == live.begin() || std::prev(range)->first + std::prev(range)->second <= range->first);
  }
  for (const auto& [offset, bytes] : live) arena.release(offset);
  EXPECT_EQ(arena.allocate(kCapacity), 0U);
}

TEST(Arena, RefusesToReleaseTwice) {
  Arena arena(1024, 256);
  arena.release(arena.allocate(8));
  EXPECT_THROW(arena.release(0), std::invalid_argument);
}

TEST(Arena, HistoryTellsOrdersApart) {
  Arena one(4096, 256);
  Arena other(4096, 256);
  one.allocate(8), one.allocate(16);
  other.allocate(16), other.allocate(8);
  EXPECT_NE(one.history(), other.history());
}

TEST(SymmetricHeap, TableLeadsToTheOtherRanksMemory) {
  SymmetricHeap first({.capacity = 4096, .rank = 0, .ranks = 2});
  SymmetricHeap second({.capacity = 4096, .rank = 1, .ranks = 2});
  second.connect({open_region({}, first.region(0)->handle(), first.region_bytes()), second.region(1)});
  auto* table = static_cast<int64_t*>(second.table());
  EXPECT_EQ(table[rank_table::kRank], 1);
  EXPECT_EQ(table[rank_table::kSize], 2);
  EXPECT_EQ(table[rank_table::kDistances + 1], 0);
  table[rank_table::kWords + table[rank_table::kDistances] * rank_table::kGranule / 8] = 42;
  EXPECT_EQ(static_cast<int64_t*>(first.region(0)->base())[rank_table::kWords], 42);

  EXPECT_TRUE(second.holds(table + rank_table::kWords, 4096));
  EXPECT_FALSE(second.holds(table + rank_table::kWords, 4097));
  EXPECT_FALSE(second.holds(table, 8));
  second.disconnect();
  EXPECT_EQ(second.table(), nullptr);
  EXPECT_NO_THROW(second.region(1));
  EXPECT_THROW(second.region(0), std::runtime_error);
}

TEST(SymmetricHeap, RefusesMoreRanksThanItsTableHolds) {
  EXPECT_THROW(SymmetricHeap({.capacity = 256, .ranks = rank_table::kMaxRanks + 1}), std::invalid_argument);
}

std::string failure_of(Rendezvous& rendezvous, int rank, const std::vector<int>& members) {
  try {
    rendezvous.barrier(rank, members);
  } catch (const runtime::PeerFailure& failure) {
    return failure.what();
  }
  return "none";
}

TEST(Rendezvous, NamesTheRankThatDoesNotCome) {
  Rendezvous late(2, 0.01);
  EXPECT_EQ(failure_of(late, 0, {0, 1}), "timed out after 0.01 s of waiting for rank 1");
  Rendezvous left(3, 60);
  left.leave(2);
  EXPECT_EQ(failure_of(left, 0, {0, 1, 2}), "rank 2 has returned, while others wait at a barrier");
}

TEST(Rendezvous, ABarrierWaitsOnlyForItsMembers) {
  Rendezvous rendezvous(3, 60);
  rendezvous.leave(1);
  std::thread other([&] { EXPECT_EQ(failure_of(rendezvous, 2, {0, 2}), "none"); });
  EXPECT_EQ(failure_of(rendezvous, 0, {0, 2}), "none");
  other.join();
}

TEST(Rendezvous, KeepsRanksInStepButNotWithOneThatIsAtABarrier) {
  Rendezvous rendezvous(2, 60);
  std::atomic<int> launched = 0;
  std::thread other([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ++launched;
    rendezvous.keep_in_step(1);
    rendezvous.barrier(1, {0, 1});
  });
  rendezvous.keep_in_step(0);
  EXPECT_EQ(launched, 1);
  const auto start = std::chrono::steady_clock::now();
  rendezvous.keep_in_step(0);
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(30));  // Half the timeout.
  rendezvous.barrier(0, {0, 1});
  other.join();
}

}  // namespace
}  // namespace tileweave::dist
