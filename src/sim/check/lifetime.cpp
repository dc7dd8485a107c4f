#include "sim/check/lifetime.h"

#include "sim/check/report.h"
#include "sim/check/tensor_order.h"

namespace tileweave::sim {
namespace {

void check_nothing_outlives(const Block& block) {
  Clock known;
  for (const Warp& warp : block.warps) known.join(warp.clock);
  const auto check = [&](const Access& access, uint64_t address) {
    if (access.time > known.time_of(access.party)) report_outlived_block(block, access, address);
  };
  for (const auto& [offset, mbarrier] : block.mbarriers) check(mbarrier.last_copy, mbarrier.address);
  for (const auto& [party, visit] : block.visitors) check(visit.first, visit.second);
  for (const Warp& warp : block.warps) {
    for (const auto& queues : warp.copies) {
      if (queues) check(queues->last_bulk_read, queues->last_bulk_source);
    }
  }
}

}  // namespace

void finish_block(Block& block) {
  check_tensor_memory_is_free(block);
  if (block.cluster.launch.options.check_races) check_nothing_outlives(block);
  for (const Warp& warp : block.warps) {
    for (const auto& queues : warp.copies) {
      if (queues) queues->bulk_reads.land_through(queues->bulk_reads.issued);
    }
  }
}

}  // namespace tileweave::sim
