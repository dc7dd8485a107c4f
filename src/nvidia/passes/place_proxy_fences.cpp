#include <algorithm>

#include "ir/visit.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

/// The ordinary accesses that a fence has yet to follow.
struct Unfenced {
  std::set<Buffer> written;
  bool reads = false;

  bool any() const { return reads || !written.empty(); }
};

class FencePlacer {
 public:
  explicit FencePlacer(const Block& body) {
    for (const ir::Access& access : effects_of(body).accesses) {
      if (!access.async_proxy || access.region.buffer->scope != Scope::Shared) continue;
      used_.insert(storage_of(access.region.buffer));
      if (access.writes()) overwritten_.insert(storage_of(access.region.buffer));
    }
  }

  bool is_idle() const { return used_.empty(); }

  /// A fence follows each run of such statements, ahead of whatever barrier publishes them.
  Block place(const Block& block) const {
    Block result;
    Unfenced unfenced;
    const auto fence = [&] {
      const std::set<Buffer>& written = unfenced.written;
      if (unfenced.any()) result.emplace_back(result.back().location(), ProxyFence{{written.begin(), written.end()}});
      unfenced = {};
    };
    for (const Stmt& stmt : block) {
      const ir::Effects effects = effects_of(stmt);
      // Asynchronous copies end at their wait.
      Unfenced own = stmt.is<ir::AsyncCopies>() ? Unfenced() : in(effects);
      const bool is_simple = stmt.is_collective() || !(has_collective(stmt) || effects.synchronizes || effects.jumps);
      if (!own.any() || !is_simple) fence();
      const bool is_entered = own.any() && !is_simple;
      if (is_entered) own = in(effects_of(without_blocks(stmt)));
      result.push_back(is_entered ? enter(stmt, own.reads) : stmt);
      unfenced.written.merge(own.written);
      unfenced.reads = unfenced.reads || own.reads;
    }
    fence();
    return result;
  }

 private:
  Stmt enter(const Stmt& stmt, bool header_reads) const {
    return map_blocks(stmt, [&](const Block& nested) {
      Block placed = place(nested);
      if (header_reads) placed.insert(placed.begin(), {stmt.location(), ProxyFence{}});
      return placed;
    });
  }

  Unfenced in(const ir::Effects& effects) const {
    Unfenced found;
    for (const ir::Access& access : effects.accesses) {
      const Buffer& storage = storage_of(access.region.buffer);
      if (!access.ends || access.async_proxy) continue;
      if (access.writes() && used_.contains(storage)) found.written.insert(storage);
      if (access.reads() && overwritten_.contains(storage)) found.reads = true;
    }
    return found;
  }

  std::set<Buffer> used_, overwritten_;  // By TMA or wgmma.
};

}  // namespace

void place_proxy_fences(CompilationUnit& unit, const Setup& /*setup*/) {
  const FencePlacer placer(unit.kernel.body);
  if (!placer.is_idle()) unit.kernel.body = placer.place(unit.kernel.body);
}

}  // namespace tileweave::nvidia
