#include <algorithm>
#include <utility>

#include "analysis/manual.h"
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"
#include "target/machine_ops.h"

namespace tileweave::passes {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Stmt;

/// Less than this is in flight at once through registers too.
constexpr int64_t kLeastBytesPerThread = 128;

class Batcher {
 public:
  explicit Batcher(const KernelPlan& plan) : plan_(plan), timed_(analysis::manually_timed_buffers(plan.kernel.body)) {}

  /// A run of loads shares one wait.
  Block batch(const Block& block) const {
    Block result;
    std::vector<Buffer> filled;
    const auto wait = [&] {
      if (filled.empty()) return;
      const Location at = result.back().location();
      result.emplace_back(at, target::AsyncCopyCommit{});
      result.emplace_back(at, target::AsyncCopyWait{0, std::exchange(filled, {})});
    };
    for (const Stmt& stmt : block) {
      const Buffer buffer = filled_by(stmt);
      const ir::Effects effects = filled.empty() ? ir::Effects() : effects_of(stmt);
      const auto is_touched = [&](const Buffer& pending) { return effects.touches(pending); };
      if ((!buffer && !stmt.is<ir::Let>()) || std::ranges::any_of(filled, is_touched)) wait();
      if (buffer) {
        filled.push_back(buffer);
        result.emplace_back(stmt.location(), target::AsyncCopies{{stmt}});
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
    if (copy == nullptr || copy->src.buffer->scope != ir::Scope::Global) return {};
    const Buffer& buffer = copy->dst.buffer;
    if (buffer->scope != ir::Scope::Shared || buffer->dtype != copy->src.buffer->dtype ||
        timed_.contains(storage_of(buffer)) ||
        !std::all_of(copy->dst.extents.begin(), copy->dst.extents.end(), ir::as_int)) {
      return {};
    }
    const int64_t bytes = buffer->dtype.bytes(product(constants_of(copy->dst.extents)));
    return bytes >= kLeastBytesPerThread * plan_.threads().count ? buffer : Buffer();
  }

  const KernelPlan& plan_;
  std::set<Buffer> timed_;
};

}  // namespace

void batch_loads(KernelPlan& plan, const Setup& /*setup*/) {
  if (!plan.switches.async_copy || !plan.switches.insert_barriers || !plan.rings.empty()) return;
  plan.kernel.body = Batcher(plan).batch(plan.kernel.body);
}

}  // namespace tileweave::passes
