#include "frontend/ops/meetings.h"

#include <algorithm>

#include "ir/scalar.h"
#include "ir/visit.h"

namespace tileweave::ir {
namespace {

constexpr int64_t kTopBit = int64_t{1} << 31;
constexpr Ordering kReleaseOnDevice{MemoryOrder::Release, MemoryScope::Device};
constexpr Ordering kAcquireOnDevice{MemoryOrder::Acquire, MemoryScope::Device};

/// Stands for one of two blocks until the kernel is complete, and shows whether all blocks get here.
struct ByReach {
  static constexpr std::string_view kName = "by_reach";
  Block some_blocks, all_blocks;

  void fields(Fields& f) {
    f.block("some_blocks", some_blocks);
    f.block("all_blocks", all_blocks);
  }
};

class ReachResolver {
 public:
  explicit ReachResolver(const Kernel& kernel) : vars_(kernel.block_index.begin(), kernel.block_index.end()) {}

  Block resolve(const Block& block, bool selective) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const auto* choice = stmt.as<ByReach>()) {
        append(result, selective ? choice->some_blocks : choice->all_blocks);
        continue;
      }
      const bool depends = note_dependence(stmt);
      result.push_back(map_blocks(stmt, [&](const Block& nested) { return resolve(nested, selective || depends); }));
    }
    return result;
  }

 private:
  bool note_dependence(const Stmt& stmt) {
    bool depends = false;
    for_each_expr(stmt, [&](const Expr& root) {
      depends = depends || contains(root, [&](const Expr& part) {
                  return (part->var && vars_.contains(part->var)) || (part->buffer && locals_.contains(part->buffer));
                });
    });
    if (!depends) return false;
    for (const Var& var : bindings_of(stmt)) vars_.insert(var);
    if (const auto* store = stmt.as<Store>(); store != nullptr && store->buffer->scope == Scope::Local) {
      locals_.insert(store->buffer);
    }
    return true;
  }

  std::set<Var> vars_;  // These two depend on the block index.
  std::set<Buffer> locals_;
};

Operand element_of(const Buffer& buffer, std::vector<Expr> indices) {
  return {Operand::Form::Element, Region::element(buffer, std::move(indices))};
}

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
/// side by side. The arrivals of one round add up to the top bit, which so flips with the last of them.
void meet_own_blocks(Builder& b) {
  const Buffer words = view(b, rank_table_of(Family::Peer), std::nullopt, kUInt32);
  const Operand counter = element_of(words, {rank_table::kGridArrivals * 2});
  const auto [x, y, z] = b.current_kernel("T.barrier_blocks").grid;
  by_leader(b, Callers::Block, [&, blocks = cast(kInt64, x) * y * z] {
    const Expr share = select(is_first_block(b), Expr(kTopBit + 1) - blocks, int_constant(kInt64, 1));
    const Expr before = add_to_element(b, counter, share, kReleaseOnDevice, true);
    wait_until(b, counter, Wait::Relation::SignDiffers, before, kAcquireOnDevice, Family::Peer);
  });
}

/// A rank has one counter, so its grids must meet in turn. These stores, beside the counter, race if they do not.
void mark_counter_in_use(Builder& b, bool in_use) {
  const Buffer words = view(b, rank_table_of(Family::Peer), std::nullopt, kUInt32);
  b.branch(is_leader(b, Callers::Block), [&] {
    store_element(b, element_of(words, {rank_table::kGridArrivals * 2 + 1}), in_use ? 1 : 0, std::nullopt);
  });
}

/// Slot `p` holds this rank's arrivals less those of rank `p`.
void exchange_arrivals(Builder& b, const Operand& slots) {
  const auto slot = [&](const Expr& rank) {
    std::vector<Expr> indices = slots.region.origin;
    indices.back() = indices.back() + rank;
    return element_of(slots.buffer(), indices);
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

void meet_team(Builder& b, Team team, Callers callers, bool completes) {
  static_assert(static_cast<int>(Team::Self) == rank_table::kTeams);
  const Buffer& table = rank_table_of(Family::Shmem);
  const int counter = rank_table::kMeetings + static_cast<int>(team);
  const auto arrival_of = [&](const Expr& rank) {
    return element_of(table, {rank + (rank_table::kArrivals + static_cast<int>(team) * rank_table::kMaxRanks)});
  };
  by_leader(b, callers, [&] {
    b.emit(Fence{.puts = completes ? Fence::Puts::Completed : Fence::Puts::Ignored});
    if (team == Team::Self) return;
    const Expr own = own_rank(b, Family::Shmem);
    const Members members = members_of(b, team);
    const Expr meeting = b.let("meeting", load(table, {counter}) + 1);
    b.emit(Store{table, {counter}, meeting});
    b.loop(members.count, {}, [&](const Expr& member) {
      store_element(b, on_peer(b, arrival_of(own), {Family::Shmem, members.rank_of(member)}), meeting, Ordering{});
    });
    b.loop(members.count, {}, [&](const Expr& member) {
      wait_until(b, arrival_of(members.rank_of(member)), Wait::Relation::GreaterEqual, meeting, {MemoryOrder::Acquire},
                 Family::Shmem);
    });
  });
}

void meet_blocks(Builder& b, const Operand& slots) {
  const Buffer& buffer = slots.buffer();
  if (buffer->scope != Scope::Global || buffer->dtype != kInt32 || buffer->shape.empty()) {
    throw b.error("a barrier of ranks needs a symmetric int32 tensor with an element for each rank, but `{}` is {}",
                  buffer->name, buffer->dtype);
  }
  const auto meet = [&] { by_leader(b, Callers::Block, [&] { exchange_arrivals(b, slots); }); };
  ByReach choice;
  b.begin_aside();
  meet();
  choice.some_blocks = b.end_aside();
  b.begin_aside();
  b.branch(is_first_block(b), [&] { mark_counter_in_use(b, true); });
  meet_own_blocks(b);
  b.branch(is_first_block(b), [&] {
    meet();
    mark_counter_in_use(b, false);
  });
  meet_own_blocks(b);
  choice.all_blocks = b.end_aside();
  b.emit(std::move(choice));
  b.expand_at_kernel_end(rank_table_of(Family::Peer),
                         [](Kernel& kernel) { kernel.body = ReachResolver(kernel).resolve(kernel.body, false); });
}

void broadcast_from(Builder& b, Team team, const Expr& to, const Expr& from, const Expr& bytes, const Expr& root,
                    Callers callers) {
  const Members members = members_of(b, team);
  const Expr member = b.let("", scalar::index(root, "a root"));
  b.emit(Assert{logical_and(member >= 0, member < members.count),
                format("the root `{}` is not a member of the team", root)});
  meet_team(b, team, callers, true);
  transfer(b, {to}, {from, {Family::Shmem, members.rank_of(member)}}, bytes, callers);
  meet_team(b, team, callers, true);
}

void collect_from_all(Builder& b, Team team, const Expr& to, const Expr& from, const Expr& count, Callers callers) {
  const Expr bytes = bytes_of_elements(b, count, to, from);
  const Members members = members_of(b, team);
  meet_team(b, team, callers, true);
  b.loop(members.count, {}, [&](const Expr& member) {
    const Expr place = to->op == Op::AddressOf
                           ? address(b, element_of(to->buffer, to->args), scalar::index(count, "a size") * member)
                           : reinterpret(kHandle, reinterpret(kInt64, to) + bytes * member);
    transfer(b, {place}, {from, {Family::Shmem, members.rank_of(member)}}, bytes, callers);
  });
  meet_team(b, team, callers, true);
}

}  // namespace tileweave::ir
