#pragma once

#include "frontend/ops/access.h"
#include "ir/remote_ops.h"

/// Reading, writing and signalling other ranks. Both families of primitives come down to these.
namespace tileweave::frontend {

/// A rank of a family's heap. Without a rank, or with the constant -1, it means local memory as it is.
struct Peer {
  Family family = Family::Peer;
  Expr rank;

  bool is_local() const { return !rank || is_int(rank, -1); }
};

/// The threads that call an operation together, with equal arguments.
enum class Callers : uint8_t { Thread, Warp, Block };

struct Ordering {
  MemoryOrder order = MemoryOrder::Relaxed;
  MemoryScope scope = MemoryScope::System;
};

/// As int32.
Expr own_rank(Builder& b, Family family);
Expr rank_count(Builder& b, Family family);
/// How many of the job's ranks a node has.
Expr node_size(Builder& b);
/// Where the peer's heap is mapped, as a uint64.
Expr heap_base(Builder& b, const Peer& peer);

/// The same elements on the peer, whose number is checked at run time.
Operand on_peer(Builder& b, const Operand& operand, const Peer& peer);
/// The two sides of a copy or a tile atomic, each on its peer. They pair up as they would if both were local.
std::pair<Operand, Operand> paired_on_peers(Builder& b, const Operand& src, const Peer& src_peer, const Operand& dst,
                                            const Peer& dst_peer);
/// The element that `address` points at, which has type `type`.
Operand element_at(Builder& b, const Expr& address, DType type);

/// Each of these takes the first element of its operand. Without an ordering, a load or store is a plain one.
Expr load_element(Builder& b, const Operand& source, std::optional<Ordering> ordering);
void store_element(Builder& b, const Operand& target, const Expr& value, std::optional<Ordering> ordering);
/// Gives the old value if `return_previous`.
Expr add_to_element(Builder& b, const Operand& target, const Expr& value, Ordering ordering, bool return_previous);
/// Gives the value seen.
Expr wait_until(Builder& b, const Operand& flag, Wait::Relation relation, const Expr& expected, Ordering ordering,
                Family family);

struct TransferEnd {
  Expr address;
  Peer peer;
};

/// Copies `bytes` bytes, or as many as there are before the end of either tensor. See `Transfer` for `deferred`.
void transfer(Builder& b, const TransferEnd& to, const TransferEnd& from, const Expr& bytes, Callers callers,
              int unroll = 4, bool deferred = false);
/// The size of `count` elements of the buffer that either address is taken from.
Expr bytes_of_elements(const Builder& b, const Expr& count, const Expr& to, const Expr& from);

void synchronize(Builder& b, Callers callers);
/// True in the first of the callers.
Expr is_leader(Builder& b, Callers callers);

}  // namespace tileweave::frontend
