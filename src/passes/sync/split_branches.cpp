#include <algorithm>

#include "analysis/variance.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "passes/sync/hazards.h"

namespace tileweave::passes {
namespace {

/// Whether one statement of `arm` needs a barrier before another, or before itself in a loop.
bool has_inner_hazard(const Block& arm, const Site& start, const CompilationUnit& unit) {
  TouchPool pool;
  std::set<const Touch*> earlier;
  bool found = false;
  walk(arm, start, [&](const Stmt& stmt, const Site& site) {
    const std::vector<Touch> touches = touches_of(without_blocks(stmt), site);
    const auto remember = [&] {
      for (const Touch& touch : touches) earlier.insert(pool.intern(touch));
    };
    if (site.loop_depth > start.loop_depth) remember();
    for (const Touch& touch : touches) {
      found = found || std::ranges::any_of(earlier, [&](const Touch* other) {
                return (other->kind == ir::Access::Kind::Read) != (touch.kind == ir::Access::Kind::Read) &&
                       is_hazard(*other, touch, unit);
              });
    }
    remember();
  });
  return found;
}

class BranchSplitter {
 public:
  explicit BranchSplitter(CompilationUnit& unit) : unit_(unit), variance_(analysis::Variance::among_threads(unit)) {}

  std::optional<Block> split(const Stmt& stmt, const Site& site) {
    if (stmt.is_collective()) return Block{stmt};
    const auto* branch = stmt.as<ir::If>();
    // Control flow around tile operations is uniform among their threads, whether or not that is proved.
    if (!variance_.diverges(stmt) || has_collective(stmt)) return std::nullopt;
    if (branch == nullptr) return analysis::is_loop(stmt) ? std::optional(Block{stmt}) : std::nullopt;
    // Code that synchronises by hand is left as its author arranged it.
    const ir::Effects effects = effects_of(stmt);
    if (effects.synchronizes || effects.jumps) return Block{stmt};
    if (!has_inner_hazard(branch->then, site.inside(stmt, 0), unit_) &&
        !has_inner_hazard(branch->otherwise, site.inside(stmt, 1), unit_)) {
      return Block{stmt};
    }
    return predicated({stmt}, ir::bool_constant(true));
  }

 private:
  /// `block` for the threads where `active` holds, with each statement under a branch of its own.
  Block predicated(const Block& block, const Expr& active) {
    Block result;
    ir::Substitution saved;
    const auto read_saved = [&](const Expr& part) {
      return part->var && saved.contains(part->var) ? saved.at(part->var) : part;
    };
    for (const Stmt& original : block) {
      const Stmt stmt = ir::transform({original}, read_saved).front();
      const Location& at = stmt.location();
      const auto* let = stmt.as<ir::Let>();
      const auto* loop = stmt.as<ir::For>();
      if (const auto* branch = stmt.as<ir::If>()) {
        const ir::Var taken = ir::make_var("taken", kBool);
        result.emplace_back(at, ir::Let{taken, logical_and(active, branch->condition)});
        append(result, predicated(branch->then, taken));
        append(result, predicated(branch->otherwise, logical_and(active, logical_not(taken))));
      } else if (loop != nullptr && !variance_.diverges(original) && !has_load(loop->extent)) {
        result.push_back(ir::map_blocks(stmt, [&](const Block& body) { return predicated(body, active); }));
      } else if (let != nullptr && !has_load(let->value)) {
        result.push_back(stmt);
      } else {
        append(result, saving_results(stmt, active, saved));
      }
    }
    return result;
  }

  /// A variable's scope would end with its branch, so its value moves to a mutable one. It is bound again for the sake
  /// of the tensors that it describes.
  Block saving_results(const Stmt& stmt, const Expr& active, ir::Substitution& saved) {
    const Location& at = stmt.location();
    Block arm{stmt};
    Block result;
    for (const ir::Var& var : stmt.is<ir::For>() ? std::vector<ir::Var>() : bindings_of(stmt)) {
      const Buffer kept = unit_.add_temporary(var->name, var->type, Scope::Local, {}, at);
      arm.emplace_back(at, ir::Store{kept, {}, var});
      saved[var] = load(kept, {});
      result.emplace_back(at, ir::Let{var, saved[var]});
    }
    result.insert(result.begin(), {at, ir::If{active, ir::with_fresh_bindings(arm)}});
    return result;
  }

  CompilationUnit& unit_;
  analysis::Variance variance_;
};

}  // namespace

void split_branches(CompilationUnit& unit, const Setup& /*setup*/) {
  if (unit.shared_offsets.empty()) return;
  BranchSplitter splitter(unit);
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit),
                             [&](const Stmt& stmt, const Site& site) { return splitter.split(stmt, site); });
}

}  // namespace tileweave::passes
