#include "target/occupancy.h"

#include <algorithm>

#include "layout/thread_range.h"
#include "support/math.h"

namespace tileweave::target {

Occupancy occupancy(const Target& target, int threads, int registers_per_thread, int64_t shared_bytes) {
  constexpr int kSchedulers = 4;  // Each has its own quarter of the registers.
  constexpr int kSharedGranule = 128;
  const bool is_large = target.capability == 80 || target.capability / 10 == 9 || target.capability / 10 == 10;
  const int most_warps = is_large ? 64 : 48;
  const int most_blocks = is_large ? 32 : target.capability < 89 ? 16 : 24;

  const int64_t warps = ceil_div(threads, layout::kWarpSize);
  const int64_t warp_registers = round_up(std::max(registers_per_thread, 1), kRegisterGranule) * layout::kWarpSize;
  const auto limit = [](int64_t blocks, std::string_view cause) { return Occupancy{static_cast<int>(blocks), cause}; };
  return std::min(
      {limit(most_blocks, "the hardware"), limit(most_warps / warps, "threads"),
       limit(
           (target.shared_bytes + kReservedSharedBytes) / round_up(shared_bytes + kReservedSharedBytes, kSharedGranule),
           "shared memory"),
       limit(kRegistersPerMultiprocessor / kSchedulers / warp_registers * kSchedulers / warps, "registers")},
      [](const Occupancy& a, const Occupancy& b) { return a.blocks < b.blocks; });
}

}  // namespace tileweave::target
