#include "sim/check/deadlock.h"

#include <algorithm>

#include "sim/check/report.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

constexpr size_t kMaxGroupsShown = 12;

/// "threads 0-127, 130".
std::string threads_text(std::vector<uint32_t> threads) {
  std::ranges::sort(threads);
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < threads.size(); first = ++last) {
    while (last + 1 < threads.size() && threads[last + 1] == threads[last] + 1) ++last;
    runs.push_back(first == last ? to_text(threads[first]) : format("{}-{}", threads[first], threads[last]));
  }
  if (runs.size() > 8) {
    runs.resize(8);
    runs.emplace_back("...");
  }
  return format("thread{} {}", threads.size() == 1 ? "" : "s", join(runs));
}

void add_threads(std::vector<uint32_t>& threads, const Warp& warp, Mask lanes) {
  for (const int lane : LanesOf{lanes}) threads.push_back(warp.index * kWarpSize + lane);
}

std::string mbarrier_state(const Launch& launch, const Strand& strand) {
  const Mbarrier& mbarrier = *strand.mbarrier;
  std::string state =
      format("{} has {} of {} arrivals in phase {}", mbarrier_text(launch, mbarrier.address, strand.waiting_at),
             mbarrier.expected - mbarrier.pending, mbarrier.expected, mbarrier.phase);
  if (mbarrier.pending_bytes > 0) state += format(", and expects {} more bytes", mbarrier.pending_bytes);
  if (mbarrier.pending_bytes < 0)
    state += format(", and received {} bytes more than expected", -mbarrier.pending_bytes);
  return state;
}

std::optional<Reading> reading_of(const Warp& warp, const Strand& strand) {
  const bool may_circle = strand.wait == Wait::None || (strand.wait == Wait::Polling && strand.mbarrier == nullptr);
  return !strand.reading && may_circle && warp.circles() ? warp.circle_watch.last_reading : strand.reading;
}

std::string awaited_state(const Warp& warp, const Strand& strand) {
  if (strand.mbarrier != nullptr) return mbarrier_state(warp.launch, strand);
  if (strand.wait == Wait::Barrier) {
    const NamedBarrier& barrier = warp.block.barriers[strand.barrier];
    if (warp.at_barrier[strand.barrier] != 0) return format("barrier {} needs the rest of their warp", strand.barrier);
    return format("barrier {} has {} of {} arrivals", strand.barrier, barrier.arrived,
                  barrier.expected != 0 ? barrier.expected : warp.block.live_warps * kWarpSize);
  }
  if (strand.wait == Wait::ClusterBarrier) {
    return format("the cluster barrier has {} of {} arrivals", warp.cluster.barrier.arrived, warp.cluster.live_threads);
  }
  if (strand.wait == Wait::Registers) {
    return format("setmaxnreg asks for {} registers a thread, and other warps have not given up enough",
                  strand.registers);
  }
  if (strand.wait == Wait::TensorMemory) return "tcgen05.alloc asks for more columns than the block has left of 512";
  if (strand.wait == Wait::Lanes || strand.wait == Wait::WarpBarrier) {
    return "the instruction needs other threads of their warp, which do not come";
  }
  const std::optional<Reading> reading = reading_of(warp, strand);
  if (!reading) return "the loop never ends";
  return format("{} stays {}", memory_text(warp.launch, reading->space, reading->address, reading->pc), reading->value);
}

/// Threads that wait at one line for one thing, and the blocks in which they do.
struct Group {
  uint32_t pc;
  std::string state;
  std::vector<uint32_t> threads;
  std::vector<const Block*> blocks;
};

std::vector<Group> groups_in(const Block& block) {
  const std::vector<Instruction>& code = block.cluster.launch.program.code;
  std::vector<Group> groups;
  for (const Warp& warp : block.warps) {
    for (const Strand& strand : warp.strands) {
      const std::optional<Reading> reading = reading_of(warp, strand);
      const uint32_t pc = reading ? reading->pc : strand.wait == Wait::None ? strand.pc : strand.waiting_at;
      const std::string state = awaited_state(warp, strand);
      auto group =
          std::ranges::find_if(groups, [&](auto& g) { return code[g.pc].site == code[pc].site && g.state == state; });
      if (group == groups.end()) group = groups.insert(group, {pc, state, {}, {&block}});
      add_threads(group->threads, warp, strand.lanes);
    }
  }
  for (Group& group : groups) std::ranges::sort(group.threads);
  return groups;
}

std::string group_text(const Launch& launch, const Group& group) {
  const size_t others = group.blocks.size() - 1;
  std::string blocks = block_text(launch, group.blocks[0]->index);
  if (others > 0) blocks += format(" (and of {} other block{})", others, others == 1 ? "" : "s");
  return format("\n  {} of {} wait{} at {}\n    {}", threads_text(group.threads), blocks,
                group.threads.size() == 1 ? "s" : "", site_text(launch, group.pc), group.state);
}

}  // namespace

void report_deadlock(const Launch& launch, const std::vector<std::unique_ptr<Cluster>>& resident, uint64_t unstarted) {
  std::vector<const Block*> blocks;
  for (const auto& cluster : resident) {
    for (const Block& block : cluster->blocks) blocks.push_back(&block);
  }
  std::ranges::sort(blocks, {}, [](const Block* block) { return std::pair(block->cluster.number, block->rank); });

  std::vector<Group> groups;
  for (const Block* block : blocks) {
    for (Group& group : groups_in(*block)) {
      const auto alike = std::ranges::find_if(groups, [&](const Group& other) {
        return other.pc == group.pc && other.state == group.state && other.threads == group.threads;
      });
      if (alike == groups.end()) {
        groups.push_back(std::move(group));
      } else {
        alike->blocks.push_back(block);
      }
    }
  }

  std::string report = "deadlock: every thread that has not exited is waiting";
  for (size_t i = 0; i < std::min(groups.size(), kMaxGroupsShown); ++i) report += group_text(launch, groups[i]);
  if (groups.size() > kMaxGroupsShown)
    report += format("\n  and {} more groups of threads", groups.size() - kMaxGroupsShown);
  if (unstarted > 0) {
    const uint64_t waiting = unstarted * volume(launch.cluster);
    report += format("\n  {} more block{} cannot start until one of these exits: {} multiprocessors hold only {}",
                     waiting, waiting == 1 ? "" : "s", launch.options.multiprocessors, blocks.size());
  }
  fail(launch, report);
}

}  // namespace tileweave::sim
