#include "ir/control.h"
#include "nvidia/lower/manual.h"
#include "nvidia/lower/operations.h"
#include "nvidia/lower/tcgen05.h"

namespace tileweave::lower {
namespace {

using ir::Channel;

constexpr const char* kInit = R"(TW_INLINE void mbarrier_init(unsigned barrier, unsigned arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
})";

constexpr const char* kWait = R"(TW_INLINE void mbarrier_wait(unsigned barrier, unsigned parity) {
  unsigned done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  } while (!done);
})";

constexpr const char* kArrive = R"(TW_INLINE void mbarrier_arrive_if(bool elected, unsigned barrier) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p mbarrier.arrive.shared::cta.b64 _, [%1]; }"
               ::"r"((unsigned)elected), "r"(barrier) : "memory");
})";

constexpr const char* kExpect = R"(TW_INLINE void mbarrier_arrive_expecting(unsigned barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
})";

Expr value_of(const Buffer& variable) { return load(variable, {}); }

Expr barrier_at(const Buffer& barriers, const Buffer& cursor) { return shared_address(barriers, {value_of(cursor)}); }

Stmt advance(const Channel& channel, const Buffer& cursor, const Location& at) {
  return {at, ir::Store{cursor, {}, select(equals(value_of(cursor), channel.slots - 1), 0, value_of(cursor) + 1)}};
}

/// The phase flips on entering slot 0.
Block enter_next_slot(const Channel& channel, const Location& at) {
  const Expr flipped = value_of(channel.phase) ^ cast(kInt32, equals(value_of(channel.slot), 0));
  return {advance(channel, channel.slot, at), {at, ir::Store{channel.phase, {}, flipped}}};
}

/// On the first lap this waits for the phase before the first, which passes at once.
Stmt await_empty(const Channel& channel, const Location& at) {
  return invoke(at, "mbarrier_wait", kWait, {barrier_at(channel.empty, channel.slot), value_of(channel.phase) ^ 1});
}

Block reserve(const Channel& channel, bool is_first, const Location& at, const Context& context) {
  Block block = enter_next_slot(channel, at);
  if (!is_first) block.push_back(await_empty(channel, at));
  if (channel.is_computed) return block;
  // The loads of a pair all report to its first block.
  const Stmt expect = invoke(at, "mbarrier_arrive_expecting", kExpect,
                             {barrier_at(channel.full, channel.slot), channel.bytes() * (channel.paired ? 2 : 1)});
  block.push_back(channel.paired ? Stmt(at, ir::If{equals(Expr(context.unit.hardware_block[0]) % 2, 0), {expect}})
                                 : expect);
  return block;
}

Stmt arrive_after_gemms(const Channel& channel, const Expr& barrier, const Location& at) {
  return commit_gemms(barrier, channel.paired, channel.paired, at);
}

Block acquire(const Channel& channel, const Location& at) {
  Block block = enter_next_slot(channel, at);
  block.push_back(
      invoke(at, "mbarrier_wait", kWait, {barrier_at(channel.full, channel.slot), value_of(channel.phase)}));
  return block;
}

Stmt arrive_in_block(const Channel& channel, const Expr& rank, const Location& at, const Context& context) {
  const Region barrier = Region::element(channel.empty, {value_of(channel.next_release)});
  return lower_mbarrier_op({.kind = ir::MbarrierOp::Kind::Arrive, .barrier = barrier, .block = rank}, at,
                           context.target);
}

Block arrive_as_warp(const Channel& channel, const Location& at, const Context& context) {
  Block block;
  // An arrival can overtake the warp's own loads, and TMA would then overwrite what they have yet to read.
  if (channel.read_by_lanes) block.push_back(fence_shared_proxy(at));
  if (channel.read_by_lanes || channel.is_computed || channel.buffers.empty()) block.push_back(sync_warp(at));
  const Expr lane = Expr(context.unit.thread) % layout::kWarpSize, is_elected = equals(lane, 0);
  if (channel.multicast) {
    block.emplace_back(at, ir::If{lane < 2, {arrive_in_block(channel, lane, at, context)}});
  } else if (channel.paired) {
    block.emplace_back(at, ir::If{is_elected, {arrive_in_block(channel, 0, at, context)}});
  } else {
    block.push_back(
        invoke(at, "mbarrier_arrive_if", kArrive, {is_elected, barrier_at(channel.empty, channel.next_release)}));
  }
  return block;
}

Block release(const Channel& channel, const Location& at, const Context& context) {
  Block block = channel.consumer == 0
                    ? arrive_as_warp(channel, at, context)
                    : Block{arrive_after_gemms(channel, barrier_at(channel.empty, channel.next_release), at)};
  block.push_back(advance(channel, channel.next_release, at));
  return block;
}

/// The producer fills the slot with nothing and waits to get it back.
Block pass_barrier(const ir::RoleBarrier& barrier, const Location& at, const Context& context) {
  const Channel& channel = *barrier.channel;
  if (!barrier.as_producer) {
    Block block = acquire(channel, at);
    append(block, release(channel, at, context));
    return block;
  }
  Block block = reserve(channel, true, at, context);
  block.push_back(
      invoke(at, "mbarrier_wait", kWait, {barrier_at(channel.empty, channel.slot), value_of(channel.phase)}));
  block.push_back(fence_global_proxy(at));
  return block;
}

}  // namespace

std::optional<Block> lower_channel_op(const Stmt& stmt, Context& context) {
  const Location& at = stmt.location();
  if (const auto* op = stmt.as<ir::ChannelReserve>()) return reserve(*op->channel, op->is_first, at, context);
  if (const auto* op = stmt.as<ir::ChannelPublish>())
    return Block{arrive_after_gemms(*op->channel, barrier_at(op->channel->full, op->channel->slot), at)};
  if (const auto* op = stmt.as<ir::ChannelAcquire>()) return acquire(*op->channel, at);
  if (const auto* op = stmt.as<ir::ChannelRelease>()) return release(*op->channel, at, context);
  if (const auto* op = stmt.as<ir::RoleBarrier>()) return pass_barrier(*op, at, context);
  if (const auto* op = stmt.as<nvidia::ChannelLoad>()) {
    const Expr full = barrier_at(op->channel->full, op->channel->slot);
    return op->to_both ? lower_tma_multicast(op->transfer, full, 0b11, at, context)
                       : lower_tma_load(op->transfer, full, op->channel->paired, at, context);
  }
  return std::nullopt;
}

Block initialize_barriers(const std::vector<ir::ChannelRef>& channels, const Location& at) {
  Block block;
  for (const ir::ChannelRef& channel : channels) {
    const int releases = channel->consumer_warps * (channel->multicast ? 2 : 1);
    append(block, unrolled(at, "slot", channel->slots, [&](const Expr& slot) {
             return Block{invoke(at, "mbarrier_init", kInit, {shared_address(channel->full, {slot}), 1}),
                          invoke(at, "mbarrier_init", kInit, {shared_address(channel->empty, {slot}), releases})};
           }));
  }
  return block;
}

Block initialize_cursors(const std::vector<ir::ChannelRef>& channels, const Location& at) {
  Block block;
  for (const ir::ChannelRef& channel : channels) {
    block.emplace_back(at, ir::Store{channel->slot, {}, channel->slots - 1});
    // Half a turn on, it is the first lap's acquires that pass at once, and its reserves that wait.
    block.emplace_back(at, ir::Store{channel->phase, {}, channel->carries_requests ? 0 : 1});
    block.emplace_back(at, ir::Store{channel->next_release, {}, 0});
  }
  return block;
}

// An issuer's arrivals come when its gemms are complete, and a neighbour's at its own pace. The block's barriers must
// still exist by then.
Block await_last_arrivals(const std::vector<ir::ChannelRef>& channels, int role, const Location& at) {
  Block block;
  for (const ir::ChannelRef& channel : channels) {
    Block step;
    if (channel->carries_requests && channel->consumer == role) {
      step = acquire(*channel, at);
    } else if (channel->producer == role && (channel->consumer != 0 || channel->multicast)) {
      step = enter_next_slot(*channel, at);
      step.push_back(await_empty(*channel, at));
    } else {
      continue;
    }
    block.emplace_back(
        at, ir::For{.var = ir::make_var("slot"), .extent = channel->slots, .body = step, .unroll_factor = 1});
  }
  return block;
}

}  // namespace tileweave::lower
