#include "frontend/ops/remote.h"

#include "frontend/ops/threads.h"
#include "frontend/ops/tiles.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

constexpr int kMaxUnroll = 16;

Expr wide(const Expr& value) { return cast(kInt64, value); }

Expr table_word(Builder& b, Family family, const Expr& index, DType type, const std::string& name) {
  b.current_kernel("an operation on ranks");
  const Var word = b.fresh(type, name);
  b.define(word, load(rank_table_of(family), {index}));
  return word;
}

/// In granules.
Expr distance_to(Builder& b, const Peer& peer) {
  const Expr rank = b.let("", scalar::index(peer.rank, "a rank"));
  if (as_int(rank) && (rank->int_value < 0 || rank->int_value >= rank_table::kMaxRanks)) {
    throw b.error("there is no rank {}: ranks count from 0 to at most {}, and -1 means local memory", rank,
                  rank_table::kMaxRanks - 1);
  }
  b.emit(Assert{logical_and(rank >= 0, rank < rank_count(b, peer.family)),
                format("the peer `{}` is not a rank of this heap", peer.rank)});
  return table_word(b, peer.family, rank + rank_table::kDistances, kInt64, "distance");
}

Expr as_address(const Builder& b, const Expr& address) {
  if (address->type.is_handle()) return address;
  if (address->op != Op::Load && address->type.is_int() && address->type.bits() == 64) {
    return reinterpret(kHandle, address);
  }
  throw b.error("expected an address, but `{}` is {}", address, address->type).help("write T.address_of(...)");
}

Expr address_on_peer(Builder& b, const TransferEnd& end) {
  Expr local = as_address(b, end.address);
  if (end.peer.is_local()) return local;
  if (local->op != Op::AddressOf) {
    return reinterpret(kHandle, reinterpret(kInt64, local) + distance_to(b, end.peer) * rank_table::kGranule);
  }
  const Operand there = on_peer(b, load(local->buffer, local->args), end.peer);
  return address_of(there.buffer(), there.region.origin);
}

/// `bytes`, cut to what lies between `address` and the end of its buffer.
Expr within_buffer(const Expr& bytes, const Expr& address) {
  if (address->op != Op::AddressOf) return bytes;
  const Buffer& buffer = address->buffer;
  Expr start = wide(0);
  Expr end = wide(1);
  Expr row_major = wide(1);
  for (int axis = buffer->rank() - 1; axis >= 0; --axis) {
    const Expr stride = buffer->strides.empty() ? row_major : wide(buffer->strides[axis]);
    start = start + wide(address->args[axis]) * stride;
    end = end + (wide(buffer->shape[axis]) - 1) * stride;
    row_major = row_major * buffer->shape[axis];
  }
  const Expr room = (end - start) * buffer->dtype.bits() / 8;
  return min(bytes, select(logical_and(start >= 0, row_major > 0), room, wide(0)));
}

Transfer::Route route_of(const Peer& to, const Peer& from) {
  if (!to.is_local() && to.family == Family::Shmem) return Transfer::Route::ShmemPut;
  return !from.is_local() && from.family == Family::Shmem ? Transfer::Route::ShmemGet : Transfer::Route::Mapped;
}

Expr emit_atomic(Builder& b, Atomic::Kind kind, const Operand& place, const Expr& value, Ordering ordering,
                 bool has_result) {
  const Buffer& buffer = place.buffer();
  const Var result = has_result ? b.fresh(buffer->dtype, "seen") : Var();
  b.emit(Atomic{kind, buffer, place.region.origin, value ? scalar::convert(buffer->dtype, value) : value, result,
                ordering.order, ordering.scope});
  return result ? Expr(result) : Expr();
}

}  // namespace

Expr own_rank(Builder& b, Family family) { return table_word(b, family, rank_table::kRank, kInt32, "rank"); }
Expr rank_count(Builder& b, Family family) { return table_word(b, family, rank_table::kSize, kInt32, "ranks"); }
Expr node_size(Builder& b) { return table_word(b, Family::Shmem, rank_table::kNodeSize, kInt32, "node_size"); }

Expr heap_base(Builder& b, const Peer& peer) {
  const Expr own = address_of(rank_table_of(peer.family), {rank_table::kWords});
  rank_count(b, peer.family);  // Reading the table is what makes a kernel need a heap.
  return reinterpret(kUInt64, address_on_peer(b, {own, peer}));
}

Operand on_peer(Builder& b, const Operand& operand, const Peer& peer) {
  if (peer.is_local()) return operand;
  const Buffer& tensor = operand.buffer();
  if (tensor->scope != Scope::Global) {
    throw b.error("only global memory can be reached on another rank, but `{}` is a {} buffer", tensor->name,
                  tensor->scope);
  }
  Region region = operand.region;
  region.buffer = make_peer_view(tensor, peer.family);
  region.origin.insert(region.origin.begin(), distance_to(b, peer));
  region.extents.insert(region.extents.begin(), 1);
  for (int& axis : region.axes) ++axis;
  return {operand.form == Operand::Form::Whole ? Operand::Form::Slice : operand.form, std::move(region)};
}

std::pair<Operand, Operand> paired_on_peers(Builder& b, const Operand& src, const Peer& src_peer, const Operand& dst,
                                            const Peer& dst_peer) {
  const bool are_elements = src.form == Operand::Form::Element && dst.form == Operand::Form::Element;
  if (are_elements || (src_peer.is_local() && dst_peer.is_local())) {
    return {on_peer(b, src, src_peer), on_peer(b, dst, dst_peer)};
  }
  const auto [from, to] = pair_up(b, src, dst, "an operation between ranks");
  return {on_peer(b, {Operand::Form::Slice, from}, src_peer), on_peer(b, {Operand::Form::Slice, to}, dst_peer)};
}

Operand element_at(Builder& b, const Expr& address, DType type) {
  const Expr pointer = as_address(b, address);
  if (pointer->op != Op::AddressOf) return load(tensor_at(b, pointer, {1}, type), {0});
  const Buffer& buffer = pointer->buffer;
  if (!buffer->dtype.is_int() || buffer->dtype.bits() != type.bits()) {
    throw b.error("this operation takes the address of a {}, but `{}` is {}", type, buffer->name, buffer->dtype);
  }
  return load(buffer, pointer->args);
}

Expr load_element(Builder& b, const Operand& source, std::optional<Ordering> ordering) {
  if (!ordering) return b.let("", load(source.buffer(), source.region.origin));
  return emit_atomic(b, Atomic::Kind::Load, source, {}, *ordering, true);
}

void store_element(Builder& b, const Operand& target, const Expr& value, std::optional<Ordering> ordering) {
  if (ordering) {
    emit_atomic(b, Atomic::Kind::Store, target, value, *ordering, false);
  } else {
    b.emit(Store{target.buffer(), target.region.origin, scalar::convert(target.buffer()->dtype, value)});
  }
}

Expr add_to_element(Builder& b, const Operand& target, const Expr& value, Ordering ordering, bool return_previous) {
  return emit_atomic(b, Atomic::Kind::Add, target, value, ordering, return_previous);
}

Expr wait_until(Builder& b, const Operand& flag, Wait::Relation relation, const Expr& expected, Ordering ordering,
                Family family) {
  const DType type = flag.buffer()->dtype;
  const Var seen = b.fresh(type, "seen");
  b.emit(Wait{flag.buffer(), flag.region.origin, relation, b.sample(scalar::convert(type, expected)), ordering.order,
              ordering.scope, family, seen});
  return seen;
}

void transfer(Builder& b, const TransferEnd& to, const TransferEnd& from, const Expr& bytes, Callers callers,
              int unroll, bool deferred) {
  const int block = b.current_kernel("a put or get").thread_count();
  const Expr wanted = wide(scalar::index(bytes, "a size"));
  if (as_int(wanted).value_or(0) < 0) throw b.error("a put or get cannot move {} bytes", wanted);
  if (unroll < 1) throw b.error("unroll_factor must be positive, but is {}", unroll);
  if (callers != Callers::Thread && b.in_parallel()) {
    throw b.error("a put or get by a warp or a block needs all its threads, so it cannot be inside T.Parallel");
  }
  if (callers == Callers::Warp && block % kLanesPerWarp != 0) {
    throw b.error("a put or get by a warp needs whole warps, but the block has {} threads", block);
  }
  const int threads = callers == Callers::Block ? block : callers == Callers::Warp ? kLanesPerWarp : 1;
  const Expr thread = callers == Callers::Thread ? Expr(0) : b.flat_thread_index() % threads;
  const Expr safe = within_buffer(within_buffer(wanted, to.address), from.address);
  b.emit(Transfer{address_on_peer(b, to), address_on_peer(b, from), safe, thread, threads, std::min(unroll, kMaxUnroll),
                  route_of(to.peer, from.peer), deferred});
}

Expr bytes_of_elements(const Builder& b, const Expr& count, const Expr& to, const Expr& from) {
  const Buffer target = as_address(b, to)->op == Op::AddressOf ? to->buffer : Buffer();
  const Buffer source = as_address(b, from)->op == Op::AddressOf ? from->buffer : Buffer();
  if (!target && !source) {
    throw b.error("the size counts elements, so one of the addresses must be written as T.address_of(...)");
  }
  if (target && source && target->dtype.bits() != source->dtype.bits()) {
    throw b.error("a put or get does not convert, but `{}` is {} and `{}` is {}", source->name, source->dtype,
                  target->name, target->dtype);
  }
  const int bits = (target ? target : source)->dtype.bits();
  const Expr elements = wide(scalar::index(count, "a size"));
  if (as_int(elements).value_or(0) < 0) throw b.error("a put or get cannot move {} elements", elements);
  if (bits % 8 != 0) throw b.error("a put or get counts whole bytes, so it cannot move {}-bit elements", bits);
  return elements * (bits / 8);
}

void synchronize(Builder& b, Callers callers) {
  if (callers == Callers::Block) sync_threads(b, {}, {});
  if (callers == Callers::Warp) sync_warp(b, -1);
}

Expr is_leader(Builder& b, Callers callers) {
  if (callers == Callers::Thread) return bool_constant(true);
  return is_elected(b, callers == Callers::Warp ? kLanesPerWarp : 0);
}

}  // namespace tileweave::frontend
