#include "analysis/dependence.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::analysis {

using ir::Buffer;

bool may_overlap(const Buffer& a, const Buffer& b, const ir::Kernel& kernel) {
  const auto is_loose = [&](const Buffer& tensor) {
    return tensor->pointer || std::ranges::find(kernel.may_alias, tensor) != kernel.may_alias.end();
  };
  if (storage_of(a) == storage_of(b)) return true;
  return a->scope == ir::Scope::Global && b->scope == ir::Scope::Global &&
         (is_loose(storage_of(a)) || is_loose(storage_of(b)));
}

bool may_be_written(const Buffer& buffer, const ir::Effects& effects, const ir::Kernel& kernel) {
  return std::ranges::any_of(effects.accesses, [&](const ir::Access& access) {
    return access.writes() && may_overlap(access.region.buffer, buffer, kernel);
  });
}

void summarize(ir::Effects& summary, const ir::Effects& more) {
  summary.synchronizes = summary.synchronizes || more.synchronizes;
  summary.opaque = summary.opaque || more.opaque;
  summary.jumps = summary.jumps || more.jumps;
  for (const ir::Access& access : more.accesses) {
    const auto is_alike = [&](const ir::Access& known) {
      return known.region.buffer == access.region.buffer && known.kind == access.kind;
    };
    if (std::none_of(summary.accesses.rbegin(), summary.accesses.rend(), is_alike)) summary.accesses.push_back(access);
  }
}

ir::Effects summary_of(const ir::Block& block) {
  ir::Effects summary = effects_of(block);
  std::set<std::pair<Buffer, ir::Access::Kind>> seen;
  std::vector<ir::Access> firsts;
  for (ir::Access& access : summary.accesses) {
    if (seen.emplace(access.region.buffer, access.kind).second) firsts.push_back(std::move(access));
  }
  summary.accesses = std::move(firsts);
  return summary;
}

ir::Effects restricted_to(ir::Scope scope, ir::Effects effects) {
  std::erase_if(effects.accesses, [&](const ir::Access& access) { return access.region.buffer->scope != scope; });
  return effects;
}

bool interfere(const ir::Effects& a, const ir::Effects& b, const ir::Kernel& kernel) {
  const auto is_disturbed = [&](const ir::Effects& one, const ir::Effects& other) {
    return std::ranges::any_of(
        one.accesses, [&](const ir::Access& access) { return may_be_written(access.region.buffer, other, kernel); });
  };
  return a.synchronizes || b.synchronizes || a.jumps || b.jumps || is_disturbed(a, b) || is_disturbed(b, a);
}

bool synchronizes_beyond_block(const ir::Block& block) {
  return contains(block, [](const ir::Stmt& stmt) {
    ir::Effects own;
    stmt.declare_effects(own);
    return own.synchronizes && !stmt.is<ir::SyncThreads>();
  });
}

bool blocks_are_independent(const ir::Kernel& kernel) {
  const auto may_poll = [](const ir::Stmt& stmt) {
    return stmt.is<ir::While>() || (stmt.is<ir::Atomic>() && stmt.as<ir::Atomic>()->result);
  };
  return !kernel.cluster && !synchronizes_beyond_block(kernel.body) && !contains(kernel.body, may_poll);
}

std::optional<int64_t> block_count(const ir::Kernel& kernel) {
  return as_int(cast(kInt64, kernel.grid[0]) * kernel.grid[1] * kernel.grid[2]);
}

}  // namespace tileweave::analysis
