#include "nvidia/passes/neighbours.h"

#include "ir/visit.h"

namespace tileweave::nvidia {
namespace {

Block in_terms_of_pair(const Block& block, Site site, const ir::Var& index, const ir::Var& pair) {
  Block result;
  for (const Stmt& stmt : block) {
    const Stmt changed = map_exprs(stmt, [&](const Expr& expr) {
      Expr value = site.facts.simplify(expr);
      if (!uses(value, index)) return value;
      const auto in_block = [&](int rank) {
        return site.facts.simplify(substitute(value, {{index, Expr(pair) * 2 + rank}}));
      };
      const Expr first = in_block(0);
      return equal(first, in_block(1)) ? first : expr;
    });
    result.push_back(map_blocks(changed, site, [&](const Block& nested, const Site& inside) {
      return in_terms_of_pair(nested, inside, index, pair);
    }));
    site.step_over(stmt);
  }
  return result;
}

}  // namespace

std::optional<Neighbours> Neighbours::along(int axis, CompilationUnit unit, const analysis::Variance& unknown) {
  if (!unit.facts.divides(2, unit.kernel.grid[axis])) return std::nullopt;
  const ir::Var index = unit.kernel.block_index[axis], pair = ir::make_var("pair");
  unit.facts.bind_range(pair, unit.kernel.grid[axis] / 2);
  unit.kernel.body = in_terms_of_pair(unit.kernel.body, Site::at_start(unit), index, pair);
  analysis::Variance differences = unknown.and_with(index, unit.kernel.body);
  return Neighbours{std::move(unit), std::move(differences)};
}

}  // namespace tileweave::nvidia
