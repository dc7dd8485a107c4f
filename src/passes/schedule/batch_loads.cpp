#include <algorithm>
#include <utility>

#include "analysis/manual.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

class Batcher {
 public:
  Batcher(const CompilationUnit& unit, const target::Tuning& tuning)
      : least_bytes_(tuning.least_async_bytes_per_thread * unit.threads().count),
        timed_(analysis::manually_timed_buffers(unit.kernel.body)) {}

  /// A run of loads shares one wait.
  Block batch(const Block& block) const {
    Block result;
    std::vector<Buffer> filled;
    const auto wait = [&] {
      if (filled.empty()) return;
      const Location at = result.back().location();
      result.emplace_back(at, ir::AsyncCopyCommit{});
      result.emplace_back(at, ir::AsyncCopyWait{0, std::exchange(filled, {})});
    };
    for (const Stmt& stmt : block) {
      const Buffer buffer = filled_by(stmt);
      const ir::Effects effects = filled.empty() ? ir::Effects() : effects_of(stmt);
      const auto is_touched = [&](const Buffer& pending) { return effects.touches(pending); };
      if ((!buffer && !stmt.is<ir::Let>()) || std::ranges::any_of(filled, is_touched)) wait();
      if (buffer) {
        filled.push_back(buffer);
        result.emplace_back(stmt.location(), ir::AsyncCopies{{stmt}});
      } else if (stmt.is<ir::If>() || analysis::is_loop(stmt)) {
        result.push_back(map_blocks(stmt, [&](const Block& nested) { return batch(nested); }));
      } else {
        result.push_back(stmt);
      }
    }
    wait();
    return result;
  }

 private:
  Buffer filled_by(const Stmt& stmt) const {
    const auto* copy = stmt.as<ir::Copy>();
    if (copy == nullptr || copy->src.buffer->scope != Scope::Global) return {};
    const Buffer& buffer = copy->dst.buffer;
    if (buffer->scope != Scope::Shared || buffer->dtype != copy->src.buffer->dtype ||
        timed_.contains(storage_of(buffer)) ||
        !std::all_of(copy->dst.extents.begin(), copy->dst.extents.end(), ir::as_int)) {
      return {};
    }
    const int64_t bytes = buffer->dtype.bytes(product(constants_of(copy->dst.extents)));
    return bytes >= least_bytes_ ? buffer : Buffer();
  }

  int64_t least_bytes_;
  std::set<Buffer> timed_;
};

}  // namespace

void batch_loads(CompilationUnit& unit, const Setup& setup) {
  if (!unit.switches.async_copy || !unit.switches.insert_barriers || !unit.rings.empty()) return;
  unit.kernel.body = Batcher(unit, setup.target.tuning).batch(unit.kernel.body);
}

}  // namespace tileweave::passes
