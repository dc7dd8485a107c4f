#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/variance.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/normalize/fragment_stores.h"
#include "passes/passes.h"

/// If every thread ran `total[0] += x`, those that came late would add to what the first had stored. The statement
/// becomes a parallel loop of one iteration, which also orders it with whatever else touches that memory.
namespace tileweave::passes {
namespace {

using analysis::Variance;

class Election {
 public:
  Election(CompilationUnit unit, std::set<Buffer> alike)
      : unit_(std::move(unit)),
        alike_(std::move(alike)),
        variance_(Variance::among_threads(unit_, alike_)),
        on_tensors_(analysis::restricted_to(Scope::Global, analysis::summary_of(unit_.kernel.body))),
        signals_(analysis::synchronizes_beyond_block(unit_.kernel.body)) {}

  /// All of the site's threads begin `block` together.
  Block run(const Block& block, Site site) const {
    Block result;
    for (auto stmt = block.begin(); stmt != block.end(); site.step_over(*stmt++)) {
      result.push_back(elect(*stmt, site));
      if (!loses_threads(*stmt)) continue;
      // What follows `if tx >= 32: return` is like its other arm.
      const Block rest(stmt + 1, block.end());
      const auto* branch = stmt->as<ir::If>();
      const bool is_exit = branch != nullptr && ends_in_jump(branch->then) && branch->otherwise.empty();
      append(result, is_exit ? in_arm(*stmt, 1, rest, site) : rest);
      break;
    }
    return result;
  }

 private:
  Stmt elect(const Stmt& stmt, const Site& site) const {
    const Location& at = stmt.location();
    if (site.threads.count == 1 || stmt.is_collective()) return stmt;
    if (is_common_update(stmt)) return {at, ir::Parallel{{ir::make_var("once")}, {1}, {stmt}}};
    if (const auto* branch = stmt.as<ir::If>(); branch != nullptr && variance_.diverges(stmt))
      return {at,
              ir::If{branch->condition, in_arm(stmt, 0, branch->then, site), in_arm(stmt, 1, branch->otherwise, site)}};
    if (variance_.diverges(stmt) || (analysis::is_loop(stmt) && loses_threads(stmt))) return stmt;
    return map_blocks(stmt, site, [&](const Block& block, const Site& inside) { return run(block, inside); });
  }

  /// Whether some threads may jump out of `stmt` and others go on.
  bool loses_threads(const Stmt& stmt) const {
    const auto is_left_by_some = [&](const Stmt& part) { return variance_.diverges(part) && analysis::escapes(part); };
    return analysis::escapes(stmt) && ir::contains({stmt}, is_left_by_some);
  }

  /// `block` is run by the threads that take one arm of a branch. They may still be a whole range.
  Block in_arm(const Stmt& branch, int index, const Block& block, const Site& site) const {
    if (!contains(block, [&](const Stmt& nested) { return is_common_update(nested); })) return block;
    const Site inside = site.inside(branch, index);
    const arith::Interval takers = inside.facts.interval(site.thread);
    const layout::ThreadRange range{static_cast<int>(takers.min), static_cast<int>(takers.max - takers.min + 1)};
    const Expr& condition = branch.as<ir::If>()->condition;
    const Expr for_range = site.narrowed_to(range).facts.simplify(condition);
    if (variance_.varies(for_range)) return block;
    // These threads agree on the branch, and so on the variables that they set under it.
    CompilationUnit theirs = unit_;
    theirs.kernel.body = ir::rewrite(unit_.kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* other = stmt.as<ir::If>();
      if (other == nullptr || !equal(other->condition, condition)) return std::nullopt;
      return Block{{stmt.location(), ir::If{for_range, other->then, other->otherwise}}};
    });
    return Election(std::move(theirs), alike_).run(block, inside.narrowed_to(range));
  }

  bool is_common_update(const Stmt& stmt) const {
    const auto* store = stmt.as<ir::Store>();
    if (store == nullptr) return false;
    const Buffer& buffer = store->buffer;
    if (buffer->scope != Scope::Shared && buffer->scope != Scope::Global) return false;
    // The old value may have a name. In shared memory a barrier follows its load, and a flag is its author's affair.
    const bool may_be_named = buffer->scope == Scope::Global && !signals_ && on_tensors_.reads(buffer);
    if (!may_be_named && !effects_of(stmt).reads(buffer)) return false;
    const auto varies = [&](const Expr& expr) { return variance_.varies(expr); };
    return !variance_.varies(buffer) && std::ranges::none_of(store->indices, varies) && !varies(store->value);
  }

  CompilationUnit unit_;
  std::set<Buffer> alike_;
  Variance variance_;
  ir::Effects on_tensors_;
  bool signals_;
};

}  // namespace

void elect_updaters(CompilationUnit& unit, const Setup& /*setup*/) {
  const FragmentStores stores(unit, Variance::among_threads(unit));
  unit.kernel.body = Election(unit, stores.by_some_threads).run(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::passes
