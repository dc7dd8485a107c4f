#include "sim/check/ordering.h"

#include <algorithm>

#include "sim/ranks/common_memory.h"

namespace tileweave::sim {
namespace {

/// How many of the levels block, cluster, device and system a scope covers. To a lone GPU the last two are one.
int levels_of(const Warp& warp, Scope scope) {
  return std::min(static_cast<int>(scope), warp.launch.membership != nullptr ? 4 : 3);
}

auto& releases_of(const Warp& warp, const Place& place) {
  Launch& launch = warp.launch;
  return launch.membership != nullptr && place.space == Space::Global ? launch.membership->common.released
                                                                      : launch.released;
}

std::tuple<uint64_t, int, uint64_t> key_of(const Warp& warp, const Place& place, int level) {
  const uint64_t cluster = warp.cluster.number;
  // No scope reaches further than the cluster that the shared memory belongs to.
  const bool is_shared = place.space == Space::Shared;
  const uint64_t device = warp.launch.membership != nullptr ? warp.launch.membership->rank : 0;
  const std::array<uint64_t, 4> group{cluster << 8 | warp.block.rank, cluster, is_shared ? cluster : device,
                                      is_shared ? cluster : 0};
  return {place.address | window_of(place.space), level, group[level]};
}

}  // namespace

void order_after_read(Warp& warp, const Instruction& instruction, const Place& place) {
  if (releases_of(warp, place).empty()) return;
  for (int level = 0; level < levels_of(warp, instruction.scope); ++level) {
    const auto found = releases_of(warp, place).find(key_of(warp, place, level));
    if (found == releases_of(warp, place).end()) continue;
    if (instruction.acquire) {
      warp.clock.learn(found->second, warp.cluster.number);
    } else {
      warp.observed[level] = merged(warp.observed[level], found->second);
    }
  }
}

void order_before_write(Warp& warp, const Instruction& instruction, const Place& place) {
  if (!warp.launch.options.check_races) return;
  const Knowledge now = instruction.release ? warp.clock.publish(warp.cluster.number) : nullptr;
  for (int level = 0; level < levels_of(warp, instruction.scope); ++level) {
    const Knowledge& published = now ? now : warp.fenced[level];
    if (!published) continue;
    Knowledge& released = releases_of(warp, place)[key_of(warp, place, level)];
    released = merged(released, published);
  }
  if (instruction.release) warp.tick();
}

void order_by_fence(Warp& warp, const Instruction& instruction) {
  if (!warp.launch.options.check_races) return;
  const int levels = levels_of(warp, instruction.scope);
  for (int level = 0; level < levels && instruction.acquire; ++level) {
    warp.clock.learn(warp.observed[level], warp.cluster.number);
    warp.observed[level] = nullptr;
  }
  if (instruction.release) std::fill_n(warp.fenced.begin(), levels, warp.clock.publish(warp.cluster.number));
  warp.tick();
}

void release_into(Clock& clock, Warp& warp, bool relaxed) {
  if (relaxed) return clock.learn(warp.fenced[0], warp.cluster.number);
  clock.join(warp.clock);
  warp.tick();
}

}  // namespace tileweave::sim
