#include <algorithm>

#include "analysis/variance.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/distribute/all_reduce.h"
#include "passes/distribute/gathering.h"
#include "passes/distribute/layout_conversion.h"
#include "passes/distribute/loop_forms.h"
#include "passes/distribute/loop_summary.h"
#include "passes/distribute/running_sums.h"
#include "passes/distribute/shuffles.h"
#include "passes/distribute/slice_loops.h"
#include "passes/normalize/fragment_stores.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using layout::DistributedLoop;
using layout::RegisterLayout;

bool writes_to(const ir::Effects& effects, Scope scope) {
  return std::ranges::any_of(effects.accesses, [&](const ir::Access& access) {
    return access.writes() && access.region.buffer->scope == scope;
  });
}

/// Every replica updates its own registers; what others can see happens in the `first` alone.
Block elect_one_replica(const Block& body, const Expr& first, const Location& at) {
  if (!writes_to(effects_of(body), Scope::Fragment)) return {{at, ir::If{first, body}}};
  return ir::rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    ir::Effects own;
    stmt.declare_effects(own);
    const bool signals = stmt.is<ir::MbarrierOp>() && stmt.as<ir::MbarrierOp>()->kind != ir::MbarrierOp::Kind::Wait;
    if (!own.opaque && !signals && !writes_to(own, Scope::Shared) && !writes_to(own, Scope::Global))
      return std::nullopt;
    return Block{{stmt.location(), ir::If{first, {stmt}}}};
  });
}

bool has_fragment_load(const Expr& expr) {
  return contains(expr, [](const Expr& part) { return part->buffer && part->buffer->scope == Scope::Fragment; });
}

class Distributor {
 public:
  explicit Distributor(CompilationUnit& unit)
      : unit_(unit), variance_(analysis::Variance::among_threads(unit)), stores_(unit, variance_) {}

  Block distribute(const Block& block, const Site& start) {
    return rewrite(block, start, [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
      if (stmt.is<ir::Parallel>()) return loop(stmt, site);
      if (stmt.is<Fold>()) return reduction(stmt, site);
      if (stmt.is<DistributedLoop>()) return Block{stmt};
      if (std::optional<Block> summing = with_running_sums(stmt, site)) return summing;
      const auto is_scope = [](const Stmt& nested) { return nested.is<layout::ThreadScope>(); };
      return has_collective(stmt) || ir::contains({stmt}, is_scope) ? header(stmt, site) : scalar_code(stmt, site);
    });
  }

 private:
  Block loop(const Stmt& parallel, const Site& site) {
    const LoopSummary summary(parallel, site);
    const RegisterLayout layout = summary.choose_layout(unit_.fragment_layouts);
    std::set<Buffer> unserved = summary.unserved(layout, unit_.fragment_layouts);
    if (const std::optional<Stmt> wider = widened(parallel, summary, unserved, site)) return loop(*wider, site);
    const Location& at = parallel.location();
    Block body = parallel.as<ir::Parallel>()->body;
    Block steps;
    std::erase_if(unserved,
                  [&](const Buffer& fragment) { return shuffle(fragment, summary, layout, at, body, steps); });
    const LayoutConversion conversion(unit_, unserved, parallel, site);
    if (summary.misaligned() && unit_.remarks.wanted) {
      analysis::Alignment(unit_.alignment)
          .rows_are_aligned(summary.misaligned(), 16, site.facts, unit_.remarks.against(at, "wider access"));
    }
    body = replace_buffers(body, conversion.stand_ins());
    if (layout.replicas() > 1) body = elect_one_replica(body, layout.is_first_replica(site.thread), at);
    append(steps, conversion.around({at, DistributedLoop{parallel.as<ir::Parallel>()->vars, layout, body}}));
    return steps;
  }

  /// Whether shuffles can serve the reads of `fragment` that `layout` does not. If so they are added to `before`, and
  /// `body` reads their results.
  bool shuffle(const Buffer& fragment, const LoopSummary& summary, const RegisterLayout& layout, const Location& at,
               Block& body, Block& before) {
    const RegisterLayout& source = unit_.fragment_layouts.at(fragment);
    Block gathers;
    std::vector<std::pair<const layout::Subscript*, Buffer>> landings;
    for (const FragmentAccess& access : summary.accesses()) {
      if (access.fragment != fragment || (!access.writes && serves(source, layout, access.subscript, false))) continue;
      const Buffer landing =
          ir::make_on_chip_buffer(fragment->name + "_shuffled", fragment->dtype, Scope::Fragment, layout.shape(), at);
      const auto gather = gather_by_shuffles(access, source, landing, layout, unit_.thread, at);
      if (access.writes || !gather) return false;
      gathers.push_back(*gather);
      landings.emplace_back(&access.subscript, landing);
    }
    for (const auto& [subscript, landing] : landings) {
      unit_.temporaries.insert(landing);
      unit_.fragment_layouts.emplace(landing, layout);
      body = transform(body, [&](const Expr& expr) {
        const bool is_read = expr->buffer == fragment && equal(expr->args, subscript->indices);
        return is_read ? load(landing, {subscript->vars.begin(), subscript->vars.end()}) : expr;
      });
    }
    unit_.remarks.add(Remark::Kind::Inserted, at, "layout conversion: `{}` moves within each warp", fragment->name);
    append(before, gathers);
    return true;
  }

  /// The loop over all of a fragment that it takes a slice of, if that sends less through shared memory.
  std::optional<Stmt> widened(const Stmt& parallel, const LoopSummary& summary, const std::set<Buffer>& unserved,
                              const Site& site) const {
    const FragmentLayouts& layouts = unit_.fragment_layouts;
    for (const FragmentAccess& access : summary.accesses()) {
      if (!unserved.contains(access.fragment) || layouts.at(access.fragment).threads() != site.threads) continue;
      std::optional<Stmt> wider = over_whole_fragment(parallel, access, site, variance_);
      if (wider && LoopSummary(*wider, site).converted_bytes(layouts) < summary.converted_bytes(layouts)) return wider;
    }
    return std::nullopt;
  }

  /// Each thread folds its own elements, the threads combine their results, and an ordinary loop delivers them.
  Block reduction(const Stmt& stmt, const Site& site) {
    const Fold& fold = *stmt.as<Fold>();
    const Location& at = stmt.location();
    const Gathering gathering(fold, at, site, unit_.fragment_layouts);
    const auto& [partial, element, gather, summary, layout] = gathering;
    const std::vector<ir::Var>& vars = gathering.parallel().vars;
    const ir::Store& target = fold.store();
    const LayoutConversion conversion(unit_, summary.unserved(layout, unit_.fragment_layouts), gather, site);
    const RegisterLayout partial_layout = adopt_partial(gathering, site);

    Block steps = ir::with_fresh_bindings(
        {{at,
          DistributedLoop{vars, partial_layout.with_padding(), {{at, ir::Store{partial, element, fold.identity}}}}}});
    const Block body = replace_buffers(gathering.parallel().body, conversion.stand_ins());
    append(steps, conversion.around({at, DistributedLoop{vars, layout, body}}));
    if (!left_partial_.contains(stmt.identity()))
      append(steps, all_reduce(unit_, partial, layout, fold.dim, fold.combiner, at));
    const Expr so_far = load(partial, element);
    const Expr result = fold.clear ? so_far : combine(fold.combiner, load(target.buffer, target.indices), so_far);
    append(steps, for_each_result(gathering, {target.buffer, target.indices, result}, site));
    return steps;
  }

  RegisterLayout adopt_partial(const Gathering& gathering, const Site& site) {
    RegisterLayout layout = gathering.layout_of(gathering.partial, gathering.element, site).value();
    unit_.temporaries.insert(gathering.partial);
    unit_.fragment_layouts.emplace(gathering.partial, layout);
    return layout;
  }

  Block for_each_result(const Gathering& gathering, const ir::Store& store, const Site& site) {
    const Location& at = gathering.loop.location();
    const Stmt each(at, ir::Parallel{gathering.parallel().vars, gathering.partial->shape, {{at, store}}});
    return loop(ir::with_fresh_bindings({each}).front(), site);
  }

  /// Whether the threads that would combine their sums each hold a copy of the total, and update only that.
  bool may_stay_partial(const RunningSum& running, const Gathering& gathering, const Site& site) const {
    const FragmentLayouts& layouts = unit_.fragment_layouts;
    const auto follows_fold = [&](const Buffer& tile) {
      return equal(tile->shape, running.sum->shape) &&
             gathering.layout_of(tile, running.fold.as<Fold>()->store().indices, site) == layouts.at(tile);
    };
    const auto stays_in_registers = [&](const Stmt& update) {
      const LoopSummary summary(update, site);
      return summary.unserved(summary.choose_layout(layouts), layouts).empty();
    };
    return follows_fold(running.sum) && follows_fold(running.total) &&
           std::ranges::all_of(running.updates, stays_in_registers);
  }

  /// A loop whose threads add up their totals only after it, if it has such totals.
  std::optional<Block> with_running_sums(const Stmt& stmt, const Site& site) {
    if (!unit_.switches.fast_math || !stmt.is<ir::For>() || has_fragment_load(stmt.as<ir::For>()->extent))
      return std::nullopt;
    Block before, after;
    for (const RunningSum& running : running_sums(stmt, unit_.kernel.body)) {
      const Fold& fold = *running.fold.as<Fold>();
      const Location& at = running.fold.location();
      const Gathering gathering(fold, at, site, unit_.fragment_layouts);
      const Expr is_first = is_first_to_combine(gathering.layout, fold.dim, site.thread);
      if (is_int(is_first, 1) || !may_stay_partial(running, gathering, site)) continue;
      left_partial_.insert(running.fold.identity());
      adopt_partial(gathering, site);
      const std::vector<Expr>& indices = fold.store().indices;
      const Expr own = load(running.total, indices), all = load(gathering.partial, gathering.element);
      append(before, for_each_result(gathering, {running.total, indices, select(is_first, own, fold.identity)}, site));
      append(after, for_each_result(gathering, {gathering.partial, gathering.element, own}, site));
      append(after, all_reduce(unit_, gathering.partial, gathering.layout, fold.dim, fold.combiner, at));
      append(after, for_each_result(gathering, {running.total, indices, all}, site));
      unit_.remarks.add(Remark::Kind::Schedule, at, "each thread keeps its own share of `{}` until the loop has ended",
                        running.total->name);
    }
    if (before.empty()) return std::nullopt;
    before.push_back(map_blocks(stmt, site, std::bind_front(&Distributor::distribute, this)));
    append(before, after);
    return before;
  }

  /// Whether each thread can index its own copy of the fragment.
  bool is_at_hand(const Buffer& fragment, const Site& site) const {
    const RegisterLayout& layout = unit_.fragment_layouts.at(fragment);
    return layout.is_fully_replicated() && (layout.threads().contains(site.threads) || layout.registers() == 1);
  }

  Block scalar_code(const Stmt& stmt, const Site& site) {
    std::set<Buffer> remote = ir::buffers_of({stmt});
    std::erase_if(remote, [&](const Buffer& buffer) {
      const bool must_share = stores_.by_some_threads.contains(buffer) && effects_of(stmt).writes(buffer);
      return buffer->scope != Scope::Fragment || (is_at_hand(buffer, site) && !must_share);
    });
    if (remote.empty()) return {stmt};
    const LayoutConversion conversion(unit_, remote, stmt, site);
    return conversion.around(replace_buffers(store_once({stmt}, remote, site), conversion.stand_ins()).front());
  }

  /// A store that all threads would make to their own copies is made once to the one copy that they share.
  Block store_once(const Block& block, const std::set<Buffer>& fragments, const Site& site) const {
    Block result;
    for (const Stmt& stmt : block) {
      const auto* store = stmt.as<ir::Store>();
      const auto varies = [&](const Expr& index) { return variance_.varies(index); };
      if (store != nullptr && fragments.contains(store->buffer) && std::ranges::none_of(store->indices, varies)) {
        result.emplace_back(stmt.location(), ir::If{equals(site.thread, site.threads.begin), {stmt}});
      } else if (variance_.diverges(stmt)) {
        result.push_back(stmt);
      } else {
        result.push_back(
            ir::map_blocks(stmt, [&](const Block& nested) { return store_once(nested, fragments, site); }));
      }
    }
    return result;
  }

  /// The conditions, extents and offsets of a statement with collectives may read fragments too.
  std::optional<Block> header(const Stmt& stmt, const Site& site) {
    Block lets;
    const Stmt sampled = map_exprs(stmt, [&](const Expr& expr) {
      const auto is_remote = [&](const Expr& part) {
        return part->buffer && part->buffer->scope == Scope::Fragment && !is_at_hand(part->buffer, site);
      };
      if (!contains(expr, is_remote)) return expr;
      const ir::Var value = ir::make_var("sampled", expr->type);
      lets.emplace_back(stmt.location(), ir::Let{value, expr});
      return Expr(value);
    });
    if (lets.empty()) return std::nullopt;
    lets.push_back(sampled);
    if (const auto* repeat = sampled.as<ir::While>()) {
      const Location& at = stmt.location();
      lets.back() = {at, ir::If{logical_not(repeat->condition), {{at, ir::Jump{ir::Jump::Kind::Break}}}}};
      append(lets, repeat->body);
      lets = {{at, ir::While{ir::bool_constant(true), lets}}};
    }
    return distribute(lets, site);
  }

  CompilationUnit& unit_;
  analysis::Variance variance_;
  FragmentStores stores_;
  std::set<const void*> left_partial_;  // The folds of running sums.
};

}  // namespace

void distribute_loops(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = Distributor(unit).distribute(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::passes
