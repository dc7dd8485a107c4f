#pragma once

#include <memory>

#include "ir/stmt.h"

/// A channel carries tiles from one role of a block, its producer, to another, its consumer.
///
/// Its buffers are rings of `slots` copies. Each slot has two mbarriers: `full` completes when the slot's bytes have
/// landed or its gemms are complete, and `empty` when every consumer warp has released it. Both sides count their way
/// round the ring, so all that keeps them in step is that each fill is matched by one acquire and one release, in the
/// same order.
namespace tileweave::ir {

struct Channel {
  std::vector<Buffer> buffers;
  int slots = 1;
  int producer = 1, consumer = 0;  // As `Roles` numbers them.
  int consumer_warps = 0;
  bool read_by_lanes = false;  // Lanes read it one by one, so a warp must gather before it releases.
  bool is_computed = false;    // Gemms fill it, and not loads.
  /// The consumers have the first turn: they release a slot with an operand in it, and acquire it again once the gemms
  /// have read that. Its producer needs no slot of any channel until the consumers have asked for a gemm in this way.
  bool carries_requests = false;
  /// The blocks of a pair go round their rings in step, and the first block's gemms read or fill the slots of both.
  bool paired = false;
  /// The blocks of a pair load parts of each other's slots, so a slot is empty only once both have released it.
  bool multicast = false;
  Buffer full, empty;
  Buffer slot, phase;   // Variables: where this thread last filled or acquired.
  Buffer next_release;  // Variable: releases may lag behind acquires.

  int64_t bytes() const;
};

using ChannelRef = std::shared_ptr<const Channel>;

/// A channel is known by its `full` barriers.
void spell(Syntax& s, ChannelRef& ref);

/// Splits the block into roles. Role 0 is the user's threads. Each further one is a single thread in a warp of its own,
/// numbered after theirs.
struct Roles {
  static constexpr std::string_view kName = "roles";
  std::vector<ChannelRef> channels;
  std::vector<Block> added;  // Roles 1, 2 and so on.
  Block users;
  /// If set, neighbours along this axis of the grid must run as a cluster of two.
  std::optional<int> paired_axis;

  /// Whether that is for the sake of gemms that serve both.
  bool pairs_gemms() const;

  void fields(Fields& f);
};

/// The producer moves on to the next slot, waits until it is empty and announces the bytes that it will load.
struct ChannelReserve {
  static constexpr std::string_view kName = "channel_reserve";
  ChannelRef channel;
  bool is_first = false;  // The slot is then known to be empty.

  void fields(Fields& f);
};

/// The reserved slot of a computed channel will be full once the producer's gemms so far are complete.
struct ChannelPublish {
  static constexpr std::string_view kName = "channel_publish";
  ChannelRef channel;

  void fields(Fields& f) { f.data("channel", channel); }
};

/// The consumers move on to the next slot and wait until it is full. The channel's buffers now mean that slot.
struct ChannelAcquire {
  static constexpr std::string_view kName = "channel_acquire";
  static constexpr bool kCollective = true;
  ChannelRef channel;

  void fields(Fields& f) { f.data("channel", channel); }
  void effects(Effects& e) const;
};

/// The consumers give back the oldest slot that they hold. An added role does so once its gemms so far are complete.
struct ChannelRelease {
  static constexpr std::string_view kName = "channel_release";
  static constexpr bool kCollective = true;
  ChannelRef channel;
  bool is_late = false;  // It is the slot of the previous iteration; that of this one has been acquired too.

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// The producer and each consumer warp wait for one another, and see what the other did before. The channel has one
/// slot and no buffers.
struct RoleBarrier {
  static constexpr std::string_view kName = "role_barrier";
  static constexpr bool kCollective = true;
  ChannelRef channel;
  bool as_producer = false;

  void fields(Fields& f);
  static void effects(Effects& e) { e.synchronizes = true; }
};

/// A channel as yet without buffers, whose barriers and cursors are named after `name`.
Channel make_channel(const std::string& name, int slots, int consumer_warps, const Location& at);

}  // namespace tileweave::ir
