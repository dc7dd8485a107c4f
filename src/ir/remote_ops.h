#pragma once

#include <optional>

#include "ir/stmt.h"
#include "ir/thread_ops.h"
#include "support/rank_table.h"

/// Other ranks' memory, and the statements that move data there and order it.
///
/// Every rank's heap has the same layout, so a tensor's copy on another rank lies a whole number of granules from the
/// local one. A *peer view* is the tensor with one more axis in front, whose index is that distance:
///
///     inbox[i, j] on rank p   is   inbox_peer[table[kDistances + p], i, j]
///
/// So remote loads, stores, atomics and copies are the ordinary ones, and get their vectors, guards and barriers from
/// the same passes.
namespace tileweave::ir {

using rank_table::Family;

/// A tensor that the launcher supplies to any kernel that mentions it.
const Buffer& rank_table_of(Family family);
bool is_rank_table(const Buffer& tensor);
/// Whether `expr` loads a word of a rank table that no kernel changes.
bool reads_fixed_word(const Expr& expr);

Buffer make_peer_view(const Buffer& tensor, Family family);
/// The heap in which a peer view's tensor has to be; nothing for any other buffer.
std::optional<Family> peer_family(const Buffer& buffer);

/// Each thread spins until an element compares with `expected` as `relation` says, or its time runs out.
struct Wait {
  static constexpr std::string_view kName = "wait";
  enum class Relation : uint8_t { Equal, NotEqual, GreaterEqual, LessEqual, Greater, Less, SignDiffers };
  Buffer buffer;
  std::vector<Expr> indices;
  Relation relation = Relation::Equal;
  Expr expected;  // Of the buffer's type.
  MemoryOrder order = MemoryOrder::Acquire;
  MemoryScope scope = MemoryScope::System;
  Family family = Family::Peer;  // Whose timeout holds.
  Var result;                    // Optional: the value seen.

  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

/// Orders the thread's earlier accesses before its later ones, for observers within `scope`.
struct Fence {
  static constexpr std::string_view kName = "fence";
  /// What it also does for the SHMEM family's puts and gets.
  enum class Puts : uint8_t { Ignored, Ordered, Completed };
  MemoryScope scope = MemoryScope::System;
  Puts puts = Puts::Ignored;

  void fields(Fields& f) {
    f.data("scope", scope, MemoryScope::System);
    f.data("puts", puts);
  }
  static void effects(Effects& e) { e.synchronizes = true; }
};

/// One thread's share of a copy of contiguous bytes that `threads` threads make together. It holds no barrier.
struct Transfer {
  static constexpr std::string_view kName = "transfer";
  /// Only the SHMEM family may reach a rank that is not mapped.
  enum class Route : uint8_t { Mapped, ShmemPut, ShmemGet };
  Expr to, from;  // Handles.
  Expr bytes;     // int64; nothing is copied unless it is positive.
  Expr thread;    // This one's number among them.
  int threads = 1;
  int unroll = 4;
  Route route = Route::Mapped;
  bool deferred = false;  // It may go on until a fence completes it, or the kernel ends.

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// `T.barrier_blocks`. Under control flow that depends on the block index it is a barrier over one block of each rank,
/// and elsewhere over all blocks of all ranks. It holds the code for both.
struct BlocksBarrier {
  static constexpr std::string_view kName = "blocks_barrier";
  Block one_block, all_blocks;

  void fields(Fields& f) {
    f.block("one_block", one_block);
    f.block("all_blocks", all_blocks);
  }
};

/// Whether the statement itself may learn of other blocks' writes, or tell other blocks of this one's.
bool receives_signal(const Stmt& stmt);
bool sends_signal(const Stmt& stmt);
/// Whether the statement itself needs the SHMEM library if some rank is not mapped.
bool is_shmem_call(const Stmt& stmt);

}  // namespace tileweave::ir
