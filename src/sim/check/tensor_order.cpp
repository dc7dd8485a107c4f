#include "sim/check/tensor_order.h"

#include <algorithm>

#include "sim/check/report.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

using Kind = TensorUse::Kind;

bool is_pipelined(const TensorUse& use) { return use.kind == Kind::Product || use.kind == Kind::Copy; }

std::string_view action_of(const TensorUse& use) {
  switch (use.kind) {
    case Kind::Load: return "tcgen05.ld";
    case Kind::Store: return "tcgen05.st";
    case Kind::Product: return use.access.writes ? "write of a tcgen05.mma issued" : "read of a tcgen05.mma issued";
    case Kind::Copy: return "write of a tcgen05.cp issued";
    default: return "tcgen05.dealloc";
  }
}

std::string_view missing_step(const TensorUse& earlier, const TensorUse& later, bool issue_is_known) {
  if (is_pipelined(earlier)) {
    return "the first is asynchronous: the thread that issues it must then run tcgen05.commit, and the second must "
           "wait "
           "for that mbarrier";
  }
  if (!issue_is_known && earlier.kind == Kind::Load && is_pipelined(later))
    return "no barrier orders them; to get the result of the second, the first must wait for its tcgen05.commit";
  if (!issue_is_known) return "no barrier orders them";
  return earlier.kind == Kind::Load
             ? "the first is asynchronous, and its warp needs a tcgen05.wait::ld before the cells are handed on"
             : "the first is asynchronous, and its warp needs a tcgen05.wait::st before the cells are handed on";
}

}  // namespace

TensorRecorder::TensorRecorder(Warp& warp, Mask lanes, Kind kind, uint64_t accumulator)
    : warp_(warp), lanes_(lanes), use_{kind,       access_by(warp, lanes),
                                       warp.party, warp.clock.time_of(warp.party),
                                       0,          accumulator} {
  if (is_pipelined(use_)) {
    AsyncQueue& queue = warp.copy_queues(first_lane(lanes)).tensor_core.used_in(warp.cluster);
    use_.access.party = queue.party;
    use_.access.time = ++queue.issued;
  } else if (kind != Kind::Free) {
    TensorQueues& queues = warp.tensor_queues;
    AsyncQueue& queue = (kind == Kind::Load ? queues.loads : queues.stores).used_in(warp.cluster);
    use_.fence = queues.fenced.used_in(warp.cluster).party;
    use_.access.party = queue.party;
    use_.access.time = queue.issued = ++queues.fenced.issued;
  }
}

void TensorRecorder::touch(Block& block, TensorAddress first, uint32_t lanes, uint32_t columns, bool writes) {
  TensorMemory& memory = tensor_memory_of(block);
  use_.access.writes = writes;
  checked_ = {};
  if (first.lane + lanes > kTensorLanes || uint64_t{first.column} + columns > kTensorColumns) {
    fail_at(warp_, lanes_,
            format("out of bounds: {} lanes by {} columns from lane {}, column {} of tensor memory, which has {} by {}",
                   lanes, columns, first.lane, first.column, kTensorLanes, kTensorColumns));
  }
  for (uint32_t lane = first.lane; lane < first.lane + lanes; lane += kBandLanes) {
    for (uint32_t column = first.column; column < first.column + columns; ++column) {
      TensorMemory::History& history = memory.histories[lane / kBandLanes][column];
      const bool races_with_free =
          history.write.kind == Kind::Free && use_.kind == Kind::Load && !is_known(history.write, warp_.clock);
      if (!memory.allocated[column] && !races_with_free) {
        fail_at(warp_, lanes_,
                format("out of bounds: column {} of the tensor memory of {} is not allocated", column,
                       block_text(warp_.launch, block.index)));
      }
      check(history.write, {lane, column});
      if (writes) {
        for (const TensorUse& read : history.reads) check(read, {lane, column});
        history.reads.clear();
        history.write = use_;
      } else {
        std::erase_if(history.reads, [&](const TensorUse& read) { return read.access.party == use_.access.party; });
        history.reads.push_back(use_);
      }
    }
  }
}

bool TensorRecorder::is_known(const TensorUse& earlier, const Clock& clock) const {
  return earlier.access.time <= clock.time_of(earlier.access.party);
}

void TensorRecorder::check(const TensorUse& earlier, TensorAddress at) {
  const Access& access = earlier.access;
  const auto is_same = [&](const Access& other) { return access.party == other.party && access.time == other.time; };
  if (earlier.kind == Kind::None || is_same(checked_) || is_same(use_.access) || !warp_.launch.options.check_races)
    return;
  checked_ = access;
  const bool issue_is_known = earlier.issued_at <= warp_.clock.time_of(earlier.issuer);
  const bool is_complete = is_known(earlier, warp_.clock);
  if (is_pipelined(earlier) && is_pipelined(use_) && issue_is_known) {
    const bool both_multiply = earlier.kind == Kind::Product && use_.kind == Kind::Product;
    if (is_complete || !both_multiply || earlier.accumulator == use_.accumulator) return;
    return report(earlier, at, "products are promised to run in order only if they have one accumulator and shape",
                  true);
  }
  if (!is_complete) {
    const bool is_freed_under_load =
        (earlier.kind == Kind::Load && use_.kind == Kind::Free) || earlier.kind == Kind::Free;
    return report(earlier, at, missing_step(earlier, use_, issue_is_known), is_freed_under_load);
  }
  if (use_.kind == Kind::Free || (earlier.issuer == warp_.party && !is_pipelined(earlier))) return;
  if (!is_pipelined(earlier) && access.time > warp_.clock.time_of(earlier.fence)) {
    report(earlier, at, "a tcgen05.fence::before_thread_sync is missing between the first and the barrier", true);
  } else if (!is_known(earlier, warp_.tensor_queues.at_fence)) {
    report(earlier, at, "a tcgen05.fence::after_thread_sync is missing between the barrier and the second", true);
  }
}

void TensorRecorder::report(const TensorUse& earlier, TensorAddress at, std::string_view advice, bool is_warning) {
  Launch& launch = warp_.launch;
  const std::pair sites{launch.program.code[earlier.access.pc].site, launch.program.code[use_.access.pc].site};
  if (is_warning && launch.output.warnings.contains(sites)) return;
  const std::string text = format(
      "{}race on tensor memory at lane {}, column {}{}{}\n  {}", is_warning ? "possible " : "", at.lane, at.column,
      party_text(launch, action_of(earlier), earlier.access), party_text(launch, action_of(use_), use_.access), advice);
  if (!is_warning) fail(launch, text);
  launch.output.warnings[sites] = signed_report(launch, text);
}

void fence_before_sync(Warp& warp) {
  const AsyncQueue& fenced = warp.tensor_queues.fenced;
  if (fenced.issued > 0) warp.clock.advance(fenced.party, fenced.issued);
}

void fence_after_sync(Warp& warp) { warp.tensor_queues.at_fence = warp.clock; }

void check_tensor_memory_is_free(const Block& block) {
  if (!block.tensor_memory || block.tensor_memory->allocations.empty()) return;
  const Launch& launch = block.cluster.launch;
  const TensorMemory::Allocation& kept = block.tensor_memory->allocations.begin()->second;
  fail(launch,
       format("invalid exit: {} still has {} columns of tensor memory{}\n  tcgen05.dealloc must free them first",
              block_text(launch, block.index), kept.columns, party_text(launch, "allocated", kept.access)));
}

}  // namespace tileweave::sim
