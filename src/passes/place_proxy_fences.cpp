#include <algorithm>

#include "ir/visit.h"
#include "passes/passes.h"
#include "target/machine_ops.h"

namespace tileweave::passes {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Stmt;

std::set<Buffer> ordinary_writes(const ir::Effects& effects, const std::set<Buffer>& among) {
  std::set<Buffer> written;
  for (const ir::Access& access : effects.accesses) {
    const Buffer& storage = storage_of(access.region.buffer);
    if (access.writes() && access.ends && !access.async_proxy && among.contains(storage)) written.insert(storage);
  }
  return written;
}

/// A fence follows each run of writing statements, ahead of whatever barrier publishes them.
Block fence_writes(const Block& block, const std::set<Buffer>& read_asynchronously) {
  Block result;
  std::set<Buffer> unfenced;
  const auto fence = [&] {
    if (!unfenced.empty())
      result.emplace_back(result.back().location(), target::ProxyFence{{unfenced.begin(), unfenced.end()}});
    unfenced.clear();
  };
  for (const Stmt& stmt : block) {
    const ir::Effects effects = effects_of(stmt);
    // Asynchronous copies end at their wait.
    std::set<Buffer> written =
        stmt.is<target::AsyncCopies>() ? std::set<Buffer>() : ordinary_writes(effects, read_asynchronously);
    const bool is_simple = stmt.is_collective() || !(has_collective(stmt) || effects.synchronizes || effects.jumps);
    if (written.empty() || !is_simple) fence();
    if (written.empty() || is_simple) {
      result.push_back(stmt);
      unfenced.merge(written);
      continue;
    }
    result.push_back(map_blocks(stmt, [&](const Block& nested) { return fence_writes(nested, read_asynchronously); }));
    ir::Effects own;
    stmt.declare_effects(own);
    unfenced = ordinary_writes(own, read_asynchronously);
  }
  fence();
  return result;
}

}  // namespace

void place_proxy_fences(KernelPlan& plan, const Setup& /*setup*/) {
  std::set<Buffer> read_asynchronously;
  for (const ir::Access& access : effects_of(plan.kernel.body).accesses) {
    const Buffer& buffer = access.region.buffer;
    if (access.async_proxy && buffer->scope == ir::Scope::Shared) read_asynchronously.insert(storage_of(buffer));
  }
  if (!read_asynchronously.empty()) plan.kernel.body = fence_writes(plan.kernel.body, read_asynchronously);
}

}  // namespace tileweave::passes
