#include "passes/normalize/fragment_stores.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"

namespace tileweave::passes {
namespace {

using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;

struct Survey {
  const analysis::Variance& variance;
  FragmentStores& stores;
  ir::Effects collectives;

  void visit(const Block& block, Site site, bool diverged) {
    for (const Stmt& stmt : block) {
      if (stmt.is_collective()) {
        analysis::summarize(collectives, analysis::restricted_to(ir::Scope::Fragment, effects_of(stmt)));
        continue;
      }
      if (const auto* store = stmt.as<ir::Store>()) note(*store, site, diverged);
      const bool splits = !stmt.is<layout::ThreadScope>() && (diverged || variance.diverges(stmt));
      int index = 0;
      for_each_block(stmt, [&](const Block& nested) { visit(nested, site.inside(stmt, index++), splits); });
      site.step_over(stmt);
    }
  }

  void note(const ir::Store& store, const Site& site, bool diverged) {
    const Buffer& storage = storage_of(store.buffer);
    const auto varies = [&](const Expr& index) { return variance.varies(index); };
    if (storage->scope != ir::Scope::Fragment || std::ranges::any_of(store.indices, varies)) return;
    // While the copies agree, what is computed from them does too.
    const Expr news = transform(store.value, [&](const Expr& part) {
      const bool is_own = part->op == ir::Op::Load && storage_of(part->buffer) == storage;
      return is_own ? Expr(ir::make_var("held", part->type)) : part;
    });
    if (varies(news) && !site.facts.interval(site.thread).is_point()) {
      stores.of_own_values.insert(storage);
    } else if (diverged) {
      stores.by_some_threads.insert(storage);
    }
  }
};

}  // namespace

FragmentStores::FragmentStores(const analysis::CompilationUnit& unit, const analysis::Variance& among_threads) {
  Survey survey{among_threads, *this};
  survey.visit(unit.kernel.body, Site::at_start(unit), false);
  const auto is_variable = [&](const Buffer& storage) { return !survey.collectives.reads(storage); };
  std::erase_if(by_some_threads,
                [&](const Buffer& storage) { return is_variable(storage) || of_own_values.contains(storage); });
  std::erase_if(of_own_values, is_variable);
}

}  // namespace tileweave::passes
