#include <algorithm>
#include <numeric>

#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using layout::ThreadRange;

/// The indices of the threads that reach a point, in order.
using ThreadSet = std::vector<int>;

std::optional<ThreadRange> as_range(const ThreadSet& threads) {
  const int count = static_cast<int>(threads.size());
  if (threads.back() - threads.front() + 1 != count) return std::nullopt;
  return ThreadRange{threads.front(), count};
}

bool needs_range(const Stmt& stmt) { return has_collective(stmt) || effects_of(stmt).synchronizes; }

/// The threads for which `condition` holds, if their index alone decides it.
std::optional<ThreadSet> threads_where(const Expr& condition, const ThreadSet& threads, const Site& site) {
  ThreadSet chosen;
  for (const int thread : threads) {
    const std::optional<int64_t> holds = as_int(site.facts.simplify(substitute(condition, {{site.thread, thread}})));
    if (!holds) return std::nullopt;
    if (*holds != 0) chosen.push_back(thread);
  }
  return chosen;
}

void split_conjunction(const Expr& condition, const ir::Var& thread, Expr& by_thread, Expr& rest) {
  if (condition->op == ir::Op::And) {
    for (const Expr& part : condition->args) split_conjunction(part, thread, by_thread, rest);
    return;
  }
  Expr& side = uses(condition, thread) && !has_load(condition) ? by_thread : rest;
  side = logical_and(side, condition);
}

Block scope_block(const Block& block, const ThreadSet& threads, Site site);

Block scope_arm(const Block& arm, const ThreadSet& threads, const Site& site) {
  if (threads.empty()) return {};
  const std::optional<ThreadRange> range = as_range(threads);
  const bool has_collectives = std::ranges::any_of(arm, ir::has_collective);
  const bool is_role = range && range->is_aligned_to(layout::kWarpSize) && effects_of(arm).synchronizes;
  if (!range || *range == site.threads || !(has_collectives || is_role)) return scope_block(arm, threads, site);
  return {{arm.front().location(), layout::ThreadScope{*range, scope_block(arm, threads, site.narrowed_to(*range))}}};
}

std::optional<Block> scope_branch(const Stmt& stmt, const ThreadSet& threads, const Site& site) {
  const ir::If& branch = *stmt.as<ir::If>();
  Expr by_thread = ir::bool_constant(true);
  Expr rest = by_thread;
  split_conjunction(site.facts.simplify(branch.condition), site.thread, by_thread, rest);
  if (as_int(by_thread)) return std::nullopt;

  const std::optional<ThreadSet> taken = threads_where(by_thread, threads, site);
  if (!taken) {
    if (!has_collective(stmt)) return std::nullopt;
    throw CompileError(stmt.location(),
                       "which threads take this branch is known only at run time, and it holds tile operations")
        .help("compare the thread index with constants");
  }
  ThreadSet others;
  std::set_difference(threads.begin(), threads.end(), taken->begin(), taken->end(), std::back_inserter(others));
  const Block then = scope_arm(branch.then, *taken, site.inside(stmt, 0));
  const Block otherwise = scope_arm(branch.otherwise, others, site.inside(stmt, 1));
  if (as_int(rest)) return Block{{stmt.location(), ir::If{branch.condition, then, otherwise}}};
  const Block by_all = scope_block(with_fresh_bindings(branch.otherwise), threads, site);
  return Block{{stmt.location(), ir::If{rest, {{stmt.location(), ir::If{by_thread, then, otherwise}}}, by_all}}};
}

Block scope_block(const Block& block, const ThreadSet& threads, Site site) {
  return rewrite(block, std::move(site), [&](const Stmt& stmt, const Site& here) -> std::optional<Block> {
    if (stmt.is_collective() && !as_range(threads)) {
      throw CompileError(stmt.location(), "the {} threads that reach this tile operation are not consecutive",
                         threads.size())
          .help("select threads by a range of the thread index, such as `tx < 128`");
    }
    if (stmt.is_collective() || !needs_range(stmt)) return Block{stmt};
    return stmt.is<ir::If>() ? scope_branch(stmt, threads, here) : std::nullopt;
  });
}

/// The collectives after `if tx >= 32: continue` are those of the other threads, and so move into its other arm.
Block with_rest_in_arms(const Block& block, Site site) {
  Block result;
  for (auto stmt = block.begin(); stmt != block.end(); site.step_over(*stmt++)) {
    const auto* branch = stmt->as<ir::If>();
    if (branch != nullptr && ends_in_jump(branch->then) != ends_in_jump(branch->otherwise)) {
      const Expr condition = site.facts.simplify(branch->condition);
      if (uses(condition, site.thread) && !has_load(condition) &&
          std::any_of(stmt + 1, block.end(), ir::has_collective)) {
        ir::If joined = *branch;
        append(ends_in_jump(joined.then) ? joined.otherwise : joined.then, {stmt + 1, block.end()});
        result.push_back(map_blocks({stmt->location(), joined}, site, with_rest_in_arms));
        return result;
      }
    }
    const bool has_work = !stmt->is_collective() && has_collective(*stmt);
    result.push_back(has_work ? map_blocks(*stmt, site, with_rest_in_arms) : *stmt);
  }
  return result;
}

/// A loop from the thread index in steps of the block may make the same iterations in all threads, and can then hold
/// barriers.
Block with_common_iterations(const Block& block, const Site& start) {
  return rewrite(block, start, [](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (stmt.is_collective()) return Block{stmt};
    const auto* loop = stmt.as<ir::For>();
    if (loop == nullptr || !uses(loop->extent, site.thread)) return std::nullopt;
    ir::For common = *loop;
    common.extent = site.facts.simplify(loop->extent);
    if (uses(common.extent, site.thread)) return std::nullopt;
    common.body = with_common_iterations(loop->body, site.inside(stmt));
    return Block{{stmt.location(), common}};
  });
}

}  // namespace

void find_thread_scopes(CompilationUnit& unit, const Setup& /*setup*/) {
  ThreadSet all(unit.threads().count);
  std::iota(all.begin(), all.end(), 0);
  const Site start = Site::at_start(unit);
  unit.kernel.body = scope_block(with_rest_in_arms(with_common_iterations(unit.kernel.body, start), start), all, start);
}

}  // namespace tileweave::passes
