#include <algorithm>
#include <utility>

#include "ir/control.h"
#include "ir/matrix_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/ops/manual_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

using layout::ThreadRange;
using Completion = ir::Gemm::Completion;

constexpr int kOldest = 8;  // No wait leaves a group of this age running.

/// A gemm that may be under way, on a path where `age` others have started since.
struct Running {
  std::set<Buffer> operands;
  Buffer accumulator;
  ThreadRange threads;
  int age = 0;

  auto key() const { return std::tie(operands, accumulator, threads, age); }
  bool operator<(const Running& other) const { return key() < other.key(); }
};

using State = std::set<Running>;

/// Works out which gemms each wait ends, so that their accumulators are pinned and their operands freed there.
class WaitFollower {
 public:
  Block follow(const Block& block, ThreadRange threads, State& state) {
    Block result;
    for (const Stmt& stmt : block) {
      const Location& at = stmt.location();
      if (const auto* op = stmt.as<TensorGemm>(); op != nullptr && op->tiling.is_wgmma()) {
        start(*op, threads, state);
        TensorGemm detached = *op;
        detached.gemm.completion = Completion::AtWait;
        result.emplace_back(at, detached);
        if (op->gemm.completion == Completion::InOrder) wait(0, threads, at, state, result);
      } else if (const auto* given = stmt.as<ir::GemmWait>()) {
        wait(given->pending, threads, at, state, result);
      } else {
        const auto* own = stmt.as<ir::WarpgroupOp>();
        if (own != nullptr && own->kind == ir::WarpgroupOp::Kind::Commit) close_group(threads, state);
        result.push_back(enter(stmt, threads, state));
      }
    }
    return result;
  }

 private:
  static void start(const TensorGemm& op, ThreadRange threads, State& state) {
    Running started{.accumulator = op.gemm.c.buffer, .threads = threads};
    for (const Region& operand : op.operands()) started.operands.insert(operand.buffer);
    close_group(threads, state);
    state.insert(started);
  }

  static void close_group(ThreadRange threads, State& state) {
    State next;
    for (Running running : state) {
      if (running.threads.overlaps(threads)) running.age = std::min(running.age + 1, kOldest);
      next.insert(running);
    }
    state = std::move(next);
  }

  static void wait(int pending, ThreadRange threads, const Location& at, State& state, Block& result) {
    std::set<Buffer> operands;
    std::set<Buffer> accumulators;
    bool has_work = false;
    std::erase_if(state, [&](const Running& running) {
      has_work = has_work || running.threads.overlaps(threads);
      if (!running.threads.overlaps(threads) || running.age < pending) return false;
      operands.insert(running.operands.begin(), running.operands.end());
      accumulators.insert(running.accumulator);
      return threads.contains(running.threads);
    });
    if (!has_work) return;
    if (!threads.is_aligned_to(layout::kWarpgroupSize))
      throw CompileError(at, "whole warp groups must wait for wgmma, but only {} get here", threads);
    result.emplace_back(at, WgmmaWait{.pending = pending,
                                      .operands = {operands.begin(), operands.end()},
                                      .accumulators = {accumulators.begin(), accumulators.end()}});
  }

  Stmt enter(const Stmt& stmt, ThreadRange threads, State& state) {
    if (stmt.is<ir::Jump>()) escaped_.insert(state.begin(), state.end());
    if (stmt.is_collective()) return stmt;
    if (const auto* scope = stmt.as<layout::ThreadScope>()) threads = scope->threads;
    if (analysis::is_loop(stmt))
      return ir::map_blocks(stmt, [&](const Block& body) { return follow_loop(body, threads, state); });
    std::optional<State> merged;
    Stmt followed = ir::map_blocks(stmt, [&](const Block& arm) {
      State own = state;
      Block result = follow(arm, threads, own);
      (merged ? *merged : merged.emplace()).merge(own);
      return result;
    });
    if (merged) state = std::move(*merged);
    return followed;
  }

  Block follow_loop(const Block& body, ThreadRange threads, State& state) {
    const State escaped_before = std::exchange(escaped_, {});
    Block result;
    size_t known = 0;
    do {
      known = state.size();
      State iteration = state;
      result = follow(body, threads, iteration);
      state.merge(iteration);
      state.merge(escaped_);
    } while (state.size() != known);
    escaped_ = escaped_before;
    return result;
  }

  State escaped_;  // At the jumps of the innermost loop.
};

}  // namespace

void follow_gemm_waits(CompilationUnit& unit, const Setup& /*setup*/) {
  const auto is_authors = [](const Stmt& stmt) {
    return stmt.is<ir::GemmWait>() ||
           (stmt.is<TensorGemm>() && stmt.as<TensorGemm>()->gemm.completion != Completion::InOrder);
  };
  if (!contains(unit.kernel.body, is_authors)) return;
  State state;
  unit.kernel.body = WaitFollower().follow(unit.kernel.body, unit.threads(), state);
}

}  // namespace tileweave::nvidia
