#include "target/occupancy.h"

#include <algorithm>

#include "layout/thread_range.h"
#include "support/math.h"

namespace tileweave::target {
namespace {

constexpr int kSchedulers = 4;  // Each has its own quarter of the registers, and takes every fourth warp.

}  // namespace

int whole_registers(const Limits& limits, int registers) {
  return std::min(registers, limits.registers_per_thread) / limits.register_granule * limits.register_granule;
}

int registers_at_launch(const Limits& limits, int threads, int blocks) {
  const int64_t resident = round_up(threads, kSchedulers * layout::kWarpSize) * std::max(blocks, 1);
  return whole_registers(limits, static_cast<int>(limits.registers_per_sm / resident));
}

int64_t blocks_sharing(const Limits& limits, int64_t bytes) {
  return (limits.shared_bytes + limits.reserved_shared_bytes) / (bytes + limits.reserved_shared_bytes);
}

Occupancy occupancy(const Limits& limits, int threads, int registers_per_thread, int64_t shared_bytes) {
  constexpr int kSharedGranule = 128;
  const int64_t warps = ceil_div(threads, layout::kWarpSize);
  const int64_t warp_registers =
      round_up(std::max(registers_per_thread, 1), limits.register_granule) * layout::kWarpSize;
  const auto limit = [](int64_t blocks, std::string_view cause) { return Occupancy{static_cast<int>(blocks), cause}; };
  return std::min(
      {limit(limits.blocks_per_sm, "the hardware"), limit(limits.threads_per_sm / layout::kWarpSize / warps, "threads"),
       limit(blocks_sharing(limits, round_up(shared_bytes, kSharedGranule)), "shared memory"),
       limit(limits.registers_per_sm / kSchedulers / warp_registers * kSchedulers / warps, "registers")},
      [](const Occupancy& a, const Occupancy& b) { return a.blocks < b.blocks; });
}

bool has_sm_for_each(const Tuning& tuning, std::optional<int64_t> blocks, int64_t cluster_size) {
  const double share = cluster_size > 2 ? tuning.share_of_sms_for_clusters : 1;
  return blocks && static_cast<double>(*blocks) <= tuning.multiprocessors * share;
}

}  // namespace tileweave::target
