#include "frontend/ops/barriers.h"

#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

constexpr int64_t kTopBit = int64_t{1} << 31;
constexpr Ordering kReleaseOnDevice{MemoryOrder::Release, MemoryScope::Device};
constexpr Ordering kAcquireOnDevice{MemoryOrder::Acquire, MemoryScope::Device};

void check_word(const Builder& b, const Operand& word) {
  const Buffer& buffer = word.buffer();
  if (buffer->scope == Scope::Global && (buffer->dtype == kUInt32 || buffer->dtype == kInt32)) return;
  throw b.error("a barrier's counter is a 32-bit integer in global memory, but `{}` is {} in {} memory", buffer->name,
                buffer->dtype, buffer->scope);
}

Expr is_first_block(Builder& b) {
  const auto [x, y, z] = b.current_kernel("a grid barrier").block_index;
  return logical_and(equals(x, 0), logical_and(equals(y, 0), equals(z, 0)));
}

/// Has the first of the callers run `body` on behalf of them all.
void by_leader(Builder& b, Callers callers, const std::function<void()>& body) {
  if (callers != Callers::Thread && b.in_parallel()) {
    throw b.error("a barrier needs all threads together, so it cannot be inside T.Parallel");
  }
  synchronize(b, callers);
  b.branch(is_leader(b, callers), body);
  synchronize(b, callers);
}

/// Unlike `SyncGrid`, this can time out and needs no cooperative launch, which ranks that share a GPU might not get
/// at the same time. The arrivals of one round add up to 2^31, so the last of them flips the counter's top bit.
void sync_own_blocks(Builder& b) {
  const Buffer words = view(b, rank_table_of(Family::Peer), std::nullopt, kUInt32);
  const Operand counter = load(words, {rank_table::kGridArrivals * 2});
  const auto [x, y, z] = b.current_kernel("T.barrier_blocks").grid;
  by_leader(b, Callers::Block, [&, blocks = cast(kInt64, x) * y * z] {
    const Expr share = select(is_first_block(b), Expr(kTopBit + 1) - blocks, int_constant(kInt64, 1));
    const Expr before = add_to_element(b, counter, share, kReleaseOnDevice, true);
    wait_until(b, counter, Wait::Relation::SignDiffers, before, kAcquireOnDevice, Family::Peer);
  });
}

/// A rank has one counter, so only one of its grids may be in this barrier at a time. Otherwise these stores race.
void mark_counter_in_use(Builder& b, bool in_use) {
  const Buffer words = view(b, rank_table_of(Family::Peer), std::nullopt, kUInt32);
  b.branch(is_leader(b, Callers::Block),
           [&] { store_element(b, load(words, {rank_table::kGridArrivals * 2 + 1}), in_use ? 1 : 0, std::nullopt); });
}

/// Slot `p` holds this rank's arrivals less those of rank `p`.
void exchange_arrivals(Builder& b, const Operand& slots) {
  const auto slot = [&](const Expr& rank) -> Operand {
    std::vector<Expr> indices = slots.region.origin;
    indices.back() = indices.back() + rank;
    return load(slots.buffer(), indices);
  };
  const Expr own = own_rank(b, Family::Peer);
  const Expr ranks = rank_count(b, Family::Peer);
  b.emit(Assert{slots.region.origin.back() + ranks <= slots.buffer()->shape.back(),
                format("`{}` needs an element for each rank", slots.buffer()->name)});
  b.emit(Fence{});
  b.loop(ranks, {}, [&](const Expr& rank) {
    add_to_element(b, slot(rank), 1, {}, false);
    add_to_element(b, on_peer(b, slot(own), {Family::Peer, rank}), -1, {}, false);
  });
  b.loop(ranks, {}, [&](const Expr& rank) {
    wait_until(b, slot(rank), Wait::Relation::LessEqual, 0, {MemoryOrder::Acquire}, Family::Peer);
  });
}

struct Members {
  Expr first, step, count;

  Expr rank_of(const Expr& member) const { return first + member * step; }
};

Members members_of(Builder& b, Team team) {
  if (team == Team::Job) return {0, 1, rank_count(b, Family::Shmem)};
  const Expr own = own_rank(b, Family::Shmem);
  if (team == Team::Self) return {own, 1, 1};
  const Expr size = node_size(b);
  if (team == Team::Node) return {own / size * size, 1, size};
  return {own % size, size, rank_count(b, Family::Shmem) / size};
}

}  // namespace

void initialize_grid_barrier(Builder& b, const Operand& word, const Expr& blocks) {
  check_word(b, word);
  const Expr count = scalar::index(blocks, "a number of blocks");
  if (as_int(count).value_or(1) <= 0) throw b.error("a grid barrier must expect some blocks, not {}", count);
  // No block may still be waiting from the last use, and none may arrive before the store.
  b.emit(SyncGrid{});
  b.branch(logical_and(is_first_block(b), is_leader(b, Callers::Block)),
           [&] { store_element(b, word, Expr(kTopBit) - count, std::nullopt); });
  b.emit(SyncGrid{});
}

void arrive_at_grid_barrier(Builder& b, const Operand& word) {
  check_word(b, word);
  synchronize(b, Callers::Block);
  b.branch(is_leader(b, Callers::Block), [&] { add_to_element(b, word, 1, kReleaseOnDevice, false); });
}

void wait_at_grid_barrier(Builder& b, const Operand& word) {
  check_word(b, word);
  b.branch(is_leader(b, Callers::Block),
           [&] { wait_until(b, word, Wait::Relation::SignDiffers, 0, kAcquireOnDevice, Family::Peer); });
  synchronize(b, Callers::Block);
}

void team_barrier(Builder& b, Team team, Callers callers, bool completes) {
  static_assert(static_cast<int>(Team::Self) == rank_table::kTeams);
  const Buffer& table = rank_table_of(Family::Shmem);
  const int counter = rank_table::kBarrierCounts + static_cast<int>(team);
  const auto arrival_of = [&](const Expr& rank) {
    return load(table, {rank + (rank_table::kArrivals + static_cast<int>(team) * rank_table::kMaxRanks)});
  };
  by_leader(b, callers, [&] {
    b.emit(Fence{.puts = completes ? Fence::Puts::Completed : Fence::Puts::Ignored});
    if (team == Team::Self) return;
    const Expr own = own_rank(b, Family::Shmem);
    const Members members = members_of(b, team);
    const Expr epoch = b.let("epoch", load(table, {counter}) + 1);
    b.emit(Store{table, {counter}, epoch});
    b.loop(members.count, {}, [&](const Expr& member) {
      store_element(b, on_peer(b, arrival_of(own), {Family::Shmem, members.rank_of(member)}), epoch, Ordering{});
    });
    b.loop(members.count, {}, [&](const Expr& member) {
      wait_until(b, arrival_of(members.rank_of(member)), Wait::Relation::GreaterEqual, epoch, {MemoryOrder::Acquire},
                 Family::Shmem);
    });
  });
}

void blocks_barrier(Builder& b, const Operand& slots) {
  const Buffer& buffer = slots.buffer();
  if (buffer->scope != Scope::Global || buffer->dtype != kInt32 || buffer->shape.empty()) {
    throw b.error("a barrier of ranks needs a symmetric int32 tensor with an element for each rank, but `{}` is {}",
                  buffer->name, buffer->dtype);
  }
  const auto sync_ranks = [&] { by_leader(b, Callers::Block, [&] { exchange_arrivals(b, slots); }); };
  BlocksBarrier barrier;
  b.begin_aside();
  sync_ranks();
  barrier.one_block = b.end_aside();
  b.begin_aside();
  b.branch(is_first_block(b), [&] { mark_counter_in_use(b, true); });
  sync_own_blocks(b);
  b.branch(is_first_block(b), [&] {
    sync_ranks();
    mark_counter_in_use(b, false);
  });
  sync_own_blocks(b);
  barrier.all_blocks = b.end_aside();
  b.emit(std::move(barrier));
}

void broadcast_from(Builder& b, Team team, const Expr& to, const Expr& from, const Expr& bytes, const Expr& root,
                    Callers callers) {
  const Members members = members_of(b, team);
  const Expr member = b.let("", scalar::index(root, "a root"));
  b.emit(Assert{logical_and(member >= 0, member < members.count),
                format("the root `{}` is not a member of the team", root)});
  team_barrier(b, team, callers, true);
  transfer(b, {to}, {from, {Family::Shmem, members.rank_of(member)}}, bytes, callers);
  team_barrier(b, team, callers, true);
}

void collect_from_all(Builder& b, Team team, const Expr& to, const Expr& from, const Expr& count, Callers callers) {
  const Expr bytes = bytes_of_elements(b, count, to, from);
  const Members members = members_of(b, team);
  team_barrier(b, team, callers, true);
  b.loop(members.count, {}, [&](const Expr& member) {
    const Expr place = to->op == Op::AddressOf
                           ? address(b, load(to->buffer, to->args), scalar::index(count, "a size") * member)
                           : reinterpret(kHandle, reinterpret(kInt64, to) + bytes * member);
    transfer(b, {place}, {from, {Family::Shmem, members.rank_of(member)}}, bytes, callers);
  });
  team_barrier(b, team, callers, true);
}

}  // namespace tileweave::frontend
