#include "nvidia/passes/producer_order.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/manual.h"
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"

namespace tileweave::nvidia {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Stmt;

/// The writes that would cost a meeting in every trip of a pipelined loop, and those that a loop may be polling for.
ir::Effects frequent_writes(const Block& body) {
  ir::Effects frequent;
  ir::walk(body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<ir::For>();
    if (loop != nullptr && loop->kind == ir::LoopKind::Pipelined) analysis::summarize(frequent, effects_of(stmt));
    if (!stmt.is<ir::While>() || has_collective(stmt)) return;
    for (const Buffer& polled : ir::buffers_of({stmt})) {
      if (!is_rank_table(polled)) frequent.write(ir::Region::whole(polled));
    }
  });
  return frequent;
}

class MeetingPlacer {
 public:
  MeetingPlacer(const CompilationUnit& unit, const ChannelSet& set, const analysis::Variance& unknown,
                ir::ChannelRef meetings)
      : kernel_(unit.kernel), set_(set), unknown_(unknown), meetings_(std::move(meetings)) {
    note_reads(kernel_.body, read_);
  }

  Block place() {
    State state;
    return place(kernel_.body, state, false);
  }

 private:
  /// What has happened since the last meeting.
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
    const auto fill = set_.fills.find(fill_identity(stmt));
    if (fill != set_.fills.end()) {
      reads.tiles.insert(fill->second.transfer.global.buffer);
    } else if (!producer_repeats(stmt, unknown_)) {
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
      if (producer_repeats(stmt, unknown_)) for_each_block(stmt, [&](const Block& inner) { note_reads(inner, reads); });
    }
  }

  bool overwrites(const std::set<Buffer>& tensors, const Stmt& stmt) const {
    const ir::Effects effects = effects_of(stmt);
    return std::any_of(tensors.begin(), tensors.end(),
                       [&](const Buffer& tensor) { return analysis::may_be_written(tensor, effects, kernel_); });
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

  void meet(const Location& at, Block& block, State& state) const {
    block.emplace_back(at, ir::RoleBarrier{meetings_});
    state = {};
  }

  /// In a loop that the producer reads in, a block settles its own changes: so a rare wait costs a rare meeting.
  Block place(const Block& block, State& state, bool settles) {
    Block result;
    for (const Stmt& stmt : block) {
      const bool is_repeated = producer_repeats(stmt, unknown_);
      const bool is_loop = is_repeated && analysis::is_loop(stmt);
      Reads reads;
      is_loop ? note_reads({stmt}, reads) : note_own_reads(stmt, reads);
      const bool needs_order = reads.any() || (settles && stmt.is<ir::Jump>());
      if (state.memory_changed && needs_order) meet(stmt.location(), result, state);
      state.producer_read = state.producer_read || !reads.scalars.empty();

      if (is_repeated) {
        result.push_back(enter(stmt, state, is_loop ? reads.any() : settles));
        // Such a loop may be left from anywhere.
        if (is_loop && !reads.any() && changes_memory(stmt)) state.memory_changed = true;
      } else {
        if (state.producer_read && frees_scalars(stmt)) meet(stmt.location(), result, state);
        state.memory_changed = state.memory_changed || changes_memory(stmt);
        result.push_back(stmt);
      }
    }
    if (settles && state.memory_changed && !block.empty()) meet(block.back().location(), result, state);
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
  const ChannelSet& set_;
  const analysis::Variance& unknown_;
  ir::ChannelRef meetings_;
  Reads read_;
};

}  // namespace

analysis::Variance unknown_to_producer(const CompilationUnit& unit) {
  const Block& body = unit.kernel.body;
  ir::Effects writes = analysis::synchronizes_beyond_cluster(body) ? frequent_writes(body) : analysis::summary_of(body);
  return {unit, [&unit, writes = std::move(writes)](const Buffer& buffer) {
            if (buffer->scope == ir::Scope::Global) return analysis::may_be_written(buffer, writes, unit.kernel);
            return buffer->scope != ir::Scope::Local;
          }};
}

bool producer_repeats(const Stmt& stmt, const analysis::Variance& unknown) {
  bool is_known = !unknown.diverges(stmt);
  for_each_expr(stmt, [&](const ir::Expr& expr) { is_known = is_known && !unknown.varies(expr); });
  const auto* store = stmt.as<ir::Store>();
  const bool is_private =
      store != nullptr && store->buffer->scope == ir::Scope::Local && !unknown.varies(store->buffer);
  const bool is_control = stmt.is<ir::If>() || analysis::is_loop(stmt) || stmt.is<ir::Jump>();
  return is_known && (is_private || is_control || stmt.is<ir::Let>() || stmt.is<ir::Assume>());
}

Block with_meetings(const CompilationUnit& unit, const ChannelSet& set, const analysis::Variance& unknown,
                    const ir::ChannelRef& meetings) {
  return MeetingPlacer(unit, set, unknown, meetings).place();
}

}  // namespace tileweave::nvidia
