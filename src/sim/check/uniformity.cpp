#include "sim/check/uniformity.h"

#include "sim/check/report.h"
#include "support/text.h"

namespace tileweave::sim {

void require_uniform(Warp& warp, int lane, int sequence, int threads, uint64_t value) {
  UniformValues& values = warp.block.uniform_values[sequence];
  const Access access = access_by(warp, lane_bit(lane));
  const uint64_t position = values.positions[warp.index * kWarpSize + lane]++ - values.settled;
  if (position >= values.pending.size()) values.pending.push_back({value, access, threads});
  UniformValues::Entry& entry = values.pending[std::min<uint64_t>(position, values.pending.size() - 1)];
  if (entry.value != value) {
    fail(warp.launch,
         format("divergent tile operation: the threads that share it disagree on a condition, a count or an "
                "operand{}{}\n  give each group of threads a branch of its own, or use T.serial loops",
                party_text(warp.launch, "one value seen", entry.first),
                party_text(warp.launch, "another seen", access)));
  }
  --entry.awaited;
  for (; !values.pending.empty() && values.pending.front().awaited == 0; ++values.settled) values.pending.pop_front();
}

}  // namespace tileweave::sim
