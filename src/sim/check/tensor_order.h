#pragma once

#include "sim/machine.h"

/// The rules that order `tcgen05` instructions.
///
/// Each takes effect when it is issued, and holds its cells until it is known to be complete: a load or a store by a
/// `tcgen05.wait` of its warp, a product or a copy by an mbarrier that its thread's `tcgen05.commit` arrives at. Any
/// conflicting use in between is a race, except that products and copies run in the order of their issue.
///
/// The PTX manual asks for more than compilers in wide use provide, so three findings are only warnings: a missing
/// `tcgen05.fence`, an order of products that the manual does not list, and columns freed under another warp's load.
namespace tileweave::sim {

/// Checks one instruction's uses of tensor memory, and records them.
class TensorRecorder {
 public:
  /// Numbers the instruction in the queue of its kind. `lanes` is one lane for a product or a copy.
  TensorRecorder(Warp& warp, Mask lanes, TensorUse::Kind kind, uint64_t accumulator = 0);

  /// `columns` cells of each of `lanes` lanes from `first`. Fails unless they are allocated.
  void touch(Block& block, TensorAddress first, uint32_t lanes, uint32_t columns, bool writes);

  const Access& access() const { return use_.access; }

 private:
  void check(const TensorUse& earlier, TensorAddress at);
  bool is_known(const TensorUse& earlier, const Clock& clock) const;
  void report(const TensorUse& earlier, TensorAddress at, std::string_view advice, bool is_warning);

  Warp& warp_;
  Mask lanes_;
  TensorUse use_;
  Access checked_;  // The latest earlier use that was found in order. Neighbouring cells mostly share it.
};

/// `tcgen05.fence::before_thread_sync`.
void fence_before_sync(Warp& warp);
/// `tcgen05.fence::after_thread_sync`.
void fence_after_sync(Warp& warp);

/// Fails if the block, which has exited, still has columns allocated.
void check_tensor_memory_is_free(const Block& block);

}  // namespace tileweave::sim
