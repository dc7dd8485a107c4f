#include <algorithm>

#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using ir::Op;

/// A comparison has this value for every element in the first `iterations` iterations.
struct EarlyValue {
  bool value = false;
  Expr iterations;  // int64.
};

Expr refold(const Expr& expr) {
  switch (expr->op) {
    case Op::Select: return select(expr->args[0], expr->args[1], expr->args[2]);
    case Op::And:
    case Op::Or: return binary(expr->op, expr->args[0], expr->args[1]);
    case Op::Not: return logical_not(expr->args[0]);
    default: return expr;
  }
}

class MaskFolder {
 public:
  MaskFolder(const Stmt& loop, const Site& site)
      : counter_(loop.as<ir::For>()->var), inner_vars_(ir::bound_in({loop})) {
    folded_ = rewrite(loop.as<ir::For>()->body, site.inside(loop), [&](const Stmt& stmt, const Site& here) {
      return stmt.is<ir::Parallel>() ? std::optional(fold({stmt}, here)) : std::nullopt;
    });
  }

  /// The loop's body for its first `iterations()` iterations; those are not set if it has no masks.
  const Block& folded() const { return folded_; }
  const Expr& iterations() const { return iterations_; }

 private:
  Block fold(const Block& block, Site site) {
    Block result;
    for (const Stmt& stmt : block) {
      const Stmt own = map_exprs(
          stmt, [&](const Expr& root) { return transform(root, [&](const Expr& expr) { return fold(expr, site); }); });
      result.push_back(
          map_blocks(own, site, [&](const Block& nested, const Site& inner) { return fold(nested, inner); }));
      site.step_over(stmt);
    }
    return result;
  }

  Expr fold(const Expr& expr, const Site& site) {
    const std::optional<EarlyValue> early = early_value(expr, site);
    if (!early || site.facts.proves(early->iterations <= 0)) return refold(expr);
    iterations_ = iterations_ ? min(iterations_, early->iterations) : early->iterations;
    return ir::bool_constant(early->value);
  }

  std::optional<EarlyValue> early_value(const Expr& expr, const Site& site) const {
    if ((expr->op != Op::Less && expr->op != Op::LessEqual) || expr->args[0]->type != kInt32) return std::nullopt;
    // The comparison is `slope * counter + invariant + spread >= 0`, in 64 bits since a bound may be INT_MAX.
    const arith::LinearForm form = site.facts.linear_form(expr->args[1] - expr->args[0]);
    int64_t slope = 0;
    Expr invariant = ir::int_constant(kInt64, form.constant - (expr->op == Op::Less ? 1 : 0));
    Expr spread = ir::int_constant(kInt64, 0);
    for (const auto& [atom, coefficient] : form.terms) {
      if (has_load(atom) || uses(atom, site.thread)) return std::nullopt;
      if (atom->var == counter_) {
        slope = coefficient;
        continue;
      }
      const bool is_inner =
          contains(atom, [&](const Expr& part) { return part->var && inner_vars_.contains(part->var); });
      Expr& side = is_inner ? spread : invariant;
      side = side + cast(kInt64, atom) * coefficient;
    }
    constexpr int64_t kLargestTile = 1 << 16;
    const arith::Interval bounds = site.facts.interval(spread);
    if (slope == 0 || uses(spread, counter_) || !bounds.within(-kLargestTile, kLargestTile)) return std::nullopt;
    if (slope < 0) return EarlyValue{true, (invariant + bounds.min) / -slope + 1};
    return EarlyValue{false, (Expr(-1 - bounds.max) - invariant) / slope + 1};
  }

  ir::Var counter_;
  std::set<ir::Var> inner_vars_;
  Block folded_;
  Expr iterations_;
};

bool is_worth_splitting(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  return loop != nullptr && loop->kind == ir::LoopKind::Pipelined && loop->extent->type == kInt32 &&
         !has_load(loop->extent) && !effects_of(stmt).jumps && std::ranges::any_of(loop->body, &Stmt::is<ir::Gemm>);
}

std::optional<Block> split(const Stmt& stmt, const Site& site, Remarks& remarks) {
  if (!is_worth_splitting(stmt)) return std::nullopt;
  const MaskFolder masks(stmt, site);
  if (!masks.iterations()) return std::nullopt;
  const Location& at = stmt.location();
  ir::For early = *stmt.as<ir::For>();
  ir::For late = early;
  early.body = masks.folded();
  if (site.facts.proves(early.extent <= masks.iterations())) return Block{{at, early}};

  const ir::Var iterations = ir::make_var("unmasked_iterations");
  const Expr count = site.facts.simplify(cast(kInt32, max(min(masks.iterations(), early.extent), 0)));
  remarks.add(Remark::Kind::Schedule, at,
              "the leading iterations, in which the masks are known, have a loop of their own without them");
  early.extent = iterations;
  late.var = ir::make_var(early.var->name + "_masked");
  late.extent = late.extent - iterations;
  late.body.insert(late.body.begin(), {at, ir::Let{early.var, Expr(iterations) + late.var}});
  return Block{{at, ir::Let{iterations, count}}, {at, early}, ir::with_fresh_bindings({{at, late}}).front()};
}

}  // namespace

void split_masked_iterations(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit),
                             [&](const Stmt& stmt, const Site& site) { return split(stmt, site, unit.remarks); });
}

}  // namespace tileweave::passes
