#include "analysis/iterations.h"

#include <algorithm>
#include <unordered_map>

#include "ir/control.h"
#include "ir/index_map.h"
#include "ir/integers.h"
#include "ir/scalar.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::analysis {
namespace {

using ir::Access, ir::Expr, ir::IndexMap, ir::Parallel, ir::Region, ir::Scope, ir::Stmt;

constexpr uint64_t kAxisRadix = uint64_t{1} << 20;

/// A number for the element that each iteration reaches, if that can be worked out.
std::optional<std::vector<uint64_t>> elements_reached(const Parallel& loop, const Region& element) {
  const IndexMap iterations{loop.vars, loop.extents, {}};
  std::vector<uint64_t> elements(product(constants_of(loop.extents)));
  for (const Expr& index : element.origin) {
    // What the iterations share moves them all alike.
    const Expr own = transform(index, [&](const Expr& part) {
      return part->var && !is_own_function(part, loop) ? ir::int_constant(part->type, 1) : part;
    });
    if (!is_own_function(own, loop)) return std::nullopt;
    const std::vector<int64_t> values = iterations.tabulate(own);
    for (size_t i = 0; i < values.size(); ++i)
      elements[i] = elements[i] * kAxisRadix + static_cast<uint64_t>(values[i]);
  }
  return elements;
}

}  // namespace

bool can_enumerate(const std::vector<Expr>& extents, int64_t most) {
  double count = 1;
  for (const Expr& extent : extents) count *= static_cast<double>(as_int(extent).value_or(0));
  return count >= 1 && count <= static_cast<double>(most);
}

std::vector<Access> accesses_of(const Parallel& loop) {
  ir::Substitution names;
  walk(loop.body, [&](const Stmt& stmt) {
    const auto* let = stmt.as<ir::Let>();
    if (let != nullptr && let->var->type.is_int() && !has_load(let->value))
      names[let->var] = ir::scalar::limited(substitute(let->value, names));
  });
  std::vector<Access> accesses = effects_of(loop.body).accesses;
  std::erase_if(accesses, [](const Access& access) { return access.region.buffer->scope == Scope::Local; });
  for (Access& access : accesses) {
    for (Expr& index : access.region.origin) index = substitute(index, names);
  }
  return accesses;
}

bool is_own_function(const Expr& index, const Parallel& loop) {
  return !contains(index, [&](const Expr& part) {
    if (part->var) return std::ranges::find(loop.vars, part->var) == loop.vars.end();
    if (part->args.size() == 2 && !part->buffer) return !compute(part->op, 1, as_int(part->args[1]).value_or(1));
    return !as_int(part) && part->op != ir::Op::Cast;
  });
}

bool iterations_interact(const Parallel& loop) {
  if (!can_enumerate(loop.extents)) return false;
  const std::vector<Access> accesses = accesses_of(loop);
  for (const Access& store : accesses) {
    for (const Access& load : accesses) {
      if (store.kind != Access::Kind::Write || load.kind != Access::Kind::Read ||
          load.region.buffer != store.region.buffer)
        continue;
      const auto stored = elements_reached(loop, store.region);
      const auto loaded = elements_reached(loop, load.region);
      if (!stored || !loaded) continue;
      std::unordered_map<uint64_t, size_t> writers;
      for (size_t i = 0; i < stored->size(); ++i) writers[(*stored)[i]] = i;
      for (size_t i = 0; i < loaded->size(); ++i) {
        if (const auto writer = writers.find((*loaded)[i]); writer != writers.end() && writer->second != i) return true;
      }
    }
  }
  return false;
}

}  // namespace tileweave::analysis
