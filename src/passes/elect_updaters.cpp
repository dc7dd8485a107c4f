#include "analysis/dependence.h"
#include "analysis/site.h"
#include "analysis/variance.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include <algorithm>

/// If every thread ran `total[0] += x`, those that came late would add to what the first had stored. The statement
/// becomes a parallel loop of one iteration, which also orders it with whatever else touches that memory.
namespace tileweave::passes {
namespace {

using analysis::Site;
using ir::Block;
using ir::Expr;
using ir::Scope;
using ir::Stmt;

class Election {
 public:
  explicit Election(const KernelPlan& plan)
      : variance_(analysis::Variance::among_threads(plan)),
        effects_(analysis::summary_of(plan.kernel.body)),
        signals_(analysis::synchronizes_beyond_block(plan.kernel.body)) {}

  bool is_possible() const { return !variance_.returns_diverge(); }

  /// All of the site's threads run `block` together.
  Block run(const Block& block, const Site& start) const {
    return rewrite(block, start, [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
      const Location& at = stmt.location();
      if (site.threads.count == 1 || stmt.is_collective()) return Block{stmt};
      if (is_common_update(stmt)) return Block{{at, ir::Parallel{{ir::make_var("once")}, {1}, {stmt}}}};
      if (!variance_.diverges(stmt)) return std::nullopt;
      const auto* branch = stmt.as<ir::If>();
      if (branch == nullptr) return Block{stmt};
      return Block{{at, ir::If{branch->condition, arm(stmt, 0, site), arm(stmt, 1, site)}}};
    });
  }

 private:
  /// One arm of a branch on which threads differ. Those that take it may still be a whole range.
  Block arm(const Stmt& stmt, int index, const Site& site) const {
    const ir::If& branch = *stmt.as<ir::If>();
    const Block& block = index == 0 ? branch.then : branch.otherwise;
    if (!contains(block, [&](const Stmt& nested) { return is_common_update(nested); })) return block;
    const Site inside = site.inside(stmt, index);
    const arith::Interval takers = inside.facts.interval(site.thread);
    const layout::ThreadRange range{static_cast<int>(takers.min), static_cast<int>(takers.max - takers.min + 1)};
    if (variance_.varies(site.narrowed_to(range).facts.simplify(branch.condition))) return block;
    return run(block, inside.narrowed_to(range));
  }

  bool is_common_update(const Stmt& stmt) const {
    const auto* store = stmt.as<ir::Store>();
    if (store == nullptr) return false;
    const ir::Buffer& buffer = store->buffer;
    if (buffer->scope != Scope::Shared && buffer->scope != Scope::Global) return false;
    // The old value may have a name. In shared memory a barrier follows its load, and a flag is its author's affair.
    const bool may_be_named = buffer->scope == Scope::Global && !signals_ && effects_.reads(buffer);
    if (!may_be_named && !effects_of(stmt).reads(buffer)) return false;
    const auto varies = [&](const Expr& expr) { return variance_.varies(expr); };
    return !variance_.varies(buffer) && std::ranges::none_of(store->indices, varies) && !varies(store->value);
  }

  analysis::Variance variance_;
  ir::Effects effects_;
  bool signals_;
};

}  // namespace

void elect_updaters(KernelPlan& plan, const Setup& /*setup*/) {
  const Election election(plan);
  if (election.is_possible()) plan.kernel.body = election.run(plan.kernel.body, Site::at_start(plan));
}

}  // namespace tileweave::passes
