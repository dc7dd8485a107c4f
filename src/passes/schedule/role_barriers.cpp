#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "passes/schedule/roles.h"

namespace tileweave::passes {
namespace {

using analysis::CompilationUnit;
using ir::Block;
using ir::Buffer;
using ir::Stmt;

class RoleBarrierPlacer {
 public:
  RoleBarrierPlacer(const CompilationUnit& unit, const RoleAssignment& assignment, const analysis::Variance& unknown,
                    ir::ChannelRef barrier)
      : kernel_(unit.kernel), assignment_(assignment), unknown_(unknown), barrier_(std::move(barrier)) {
    note_reads(kernel_.body, read_);
  }

  Block place() {
    State state;
    return place(kernel_.body, state, false);
  }

 private:
  /// What has happened since the last barrier.
  struct State {
    bool memory_changed = false;
    bool producer_read = false;

    void merge(const State& other) {
      memory_changed = memory_changed || other.memory_changed;
      producer_read = producer_read || other.producer_read;
    }
  };

  struct Reads {
    std::set<Buffer> tiles, scalars;

    bool any() const { return !tiles.empty() || !scalars.empty(); }
  };

  /// Those that the producer makes for the statement itself.
  void note_own_reads(const Stmt& stmt, Reads& reads) const {
    if (const Handoff* handoff = assignment_.handoff_of(stmt)) {
      reads.tiles.insert(handoff->source);
    } else if (!all_roles_repeat(stmt, unknown_)) {
      return;
    }
    for_each_expr(stmt, [&](const ir::Expr& root) {
      walk(root, [&](const ir::Expr& expr) {
        if (expr->op == ir::Op::Load && expr->buffer->scope == ir::Scope::Global && !reads_fixed_word(expr))
          reads.scalars.insert(expr->buffer);
      });
    });
  }

  void note_reads(const Block& block, Reads& reads) const {
    for (const Stmt& stmt : block) {
      note_own_reads(stmt, reads);
      if (all_roles_repeat(stmt, unknown_)) for_each_block(stmt, [&](const Block& inner) { note_reads(inner, reads); });
    }
  }

  bool overwrites(const std::set<Buffer>& tensors, const Stmt& stmt) const {
    const ir::Effects effects = effects_of(stmt);
    return std::ranges::any_of(
        tensors, [&](const Buffer& tensor) { return analysis::may_be_written(tensor, effects, kernel_); });
  }

  /// Whether reads after it may see new values.
  bool changes_memory(const Stmt& stmt) const {
    return analysis::synchronizes_beyond_block({stmt}) || overwrites(read_.tiles, stmt) ||
           overwrites(read_.scalars, stmt);
  }

  /// Whether the scalars that were read before it may now be overwritten. A wait tells nobody anything.
  bool frees_scalars(const Stmt& stmt) const {
    const Block signals = ir::rewrite(
        {stmt}, [](const Stmt& nested) { return nested.is<ir::Wait>() ? std::optional(Block()) : std::nullopt; });
    return analysis::synchronizes_beyond_block(signals) || overwrites(read_.scalars, stmt);
  }

  void add_barrier(const Location& at, Block& block, State& state) const {
    block.emplace_back(at, ir::RoleBarrier{barrier_});
    state = {};
  }

  /// In a loop that the producer reads in, a block settles its own changes: so a rare wait costs a rare barrier.
  Block place(const Block& block, State& state, bool settles) {
    Block result;
    for (const Stmt& stmt : block) {
      const bool is_repeated = all_roles_repeat(stmt, unknown_);
      const bool is_loop = is_repeated && analysis::is_loop(stmt);
      Reads reads;
      is_loop ? note_reads({stmt}, reads) : note_own_reads(stmt, reads);
      const bool needs_order = reads.any() || (settles && stmt.is<ir::Jump>());
      if (state.memory_changed && needs_order) add_barrier(stmt.location(), result, state);
      state.producer_read = state.producer_read || !reads.scalars.empty();

      if (is_repeated) {
        result.push_back(enter(stmt, state, is_loop ? reads.any() : settles));
        // Such a loop may be left from anywhere.
        if (is_loop && !reads.any() && changes_memory(stmt)) state.memory_changed = true;
      } else {
        if (state.producer_read && frees_scalars(stmt)) add_barrier(stmt.location(), result, state);
        state.memory_changed = state.memory_changed || changes_memory(stmt);
        result.push_back(stmt);
      }
    }
    if (settles && state.memory_changed && !block.empty()) add_barrier(block.back().location(), result, state);
    return result;
  }

  Stmt enter(const Stmt& stmt, State& state, bool settles) {
    const State before = state;
    return map_blocks(stmt, [&](const Block& nested) {
      State inside = before;
      Block placed = place(nested, inside, settles);
      state.merge(inside);
      return placed;
    });
  }

  const ir::Kernel& kernel_;
  const RoleAssignment& assignment_;
  const analysis::Variance& unknown_;
  ir::ChannelRef barrier_;
  Reads read_;
};

}  // namespace

Block with_role_barriers(const CompilationUnit& unit, const RoleAssignment& assignment,
                         const analysis::Variance& unknown, const ir::ChannelRef& barrier) {
  return RoleBarrierPlacer(unit, assignment, unknown, barrier).place();
}

}  // namespace tileweave::passes
