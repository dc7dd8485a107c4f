#include "nvidia/lower/short_loops.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "ir/visit.h"
#include "nvidia/lower/runs.h"
#include "nvidia/lower/vectorize.h"

namespace tileweave::lower {
namespace {

constexpr int64_t kMostIterations = 64;

bool is_scalar_code(const Stmt& stmt) {
  bool has_vectors = false;
  for_each_expr(stmt, [&](const Expr& root) {
    has_vectors = has_vectors || contains(root, [](const Expr& part) {
                    return part->type.lanes > 1 || part->op == ir::Op::AddressOf;
                  });
  });
  return (stmt.is<ir::Let>() || stmt.is<ir::Store>()) && !has_vectors;
}

/// Whether no access can tell that the stores come after the iterations. Whole registers are stored in their turn.
bool stores_may_wait(const ir::Effects& effects, const ir::Kernel& kernel) {
  return std::ranges::all_of(effects.accesses, [&](const ir::Access& write) {
    const Buffer& buffer = write.region.buffer;
    if (!write.writes()) return true;
    const bool is_in_turn = buffer->scope == Scope::Local && buffer->dtype.bits() >= 32;
    return is_in_turn || std::ranges::none_of(effects.accesses, [&](const ir::Access& other) {
             return &other != &write && analysis::may_overlap(other.region.buffer, buffer, kernel);
           });
  });
}

}  // namespace

bool gains_from_vectors(const ir::For& loop, const Site& site, Context& context) {
  const int64_t iterations = loop.extent->int_value;
  if (loop.unroll_factor > 0 || iterations > kMostIterations || !std::ranges::all_of(loop.body, is_scalar_code))
    return false;
  const ir::Effects effects = effects_of(loop.body);
  if (effects.opaque || !stores_may_wait(effects, context.unit.kernel)) return false;

  ir::Substitution named;
  for (const Stmt& stmt : loop.body) {
    if (const auto* let = stmt.as<ir::Let>(); let != nullptr && !has_load(let->value) && !let->var->type.is_float())
      named[let->var] = substitute(let->value, named);
  }
  return std::ranges::any_of(effects.accesses, [&](const ir::Access& access) {
    const Buffer& buffer = access.region.buffer;
    return in_memory(buffer) && buffer->dtype.bits() >= 8 &&
           widest_run(buffer, substitute_all(access.region.origin, named), loop.var, lanes_within(iterations), site,
                      context, {}) > 1;
  });
}

}  // namespace tileweave::lower
