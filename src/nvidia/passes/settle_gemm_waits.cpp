#include <algorithm>

#include "analysis/site.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/ops/manual_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

using analysis::Site;
using ir::Block;
using ir::Stmt;

bool is_manual(const Stmt& stmt) { return stmt.is<ir::DetachGemm>() || stmt.is<ir::GemmWait>(); }

void require_wgmma(const Block& block, const Site& site, const target::Target& target) {
  for (size_t i = 0; i < block.size(); ++i) {
    const auto* detach = block[i].as<ir::DetachGemm>();
    const auto* gemm = detach != nullptr && detach->needs_wgmma && i > 0 ? block[i - 1].as<ir::Gemm>() : nullptr;
    if (gemm != nullptr && (gemm->b.buffer->scope != ir::Scope::Shared ||
                            !tile_for_wgmma(*gemm, site.threads, target, target.limits.registers_per_thread))) {
      throw CompileError(block[i].location(), "wgmma cannot do this {} x {} x {} product of {} on {} of {}", gemm->m(),
                         gemm->n(), gemm->k(), gemm->a.buffer->dtype, site.threads, target.arch)
          .help("it needs sm_90, whole warp groups, a shared B, and multiples of 64 x 8 x 32 bytes; T.gemm does not");
    }
    const Site inner = block[i].is<layout::ThreadScope>() ? site.inside(block[i]) : site;
    for_each_block(block[i], [&](const Block& nested) { require_wgmma(nested, inner, target); });
  }
}

/// Whether the compiler is asked to run loads ahead, into buffers whose reuse it then has to time itself.
bool is_pipelined_load(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || loop->kind != ir::LoopKind::Pipelined) return false;
  return std::any_of(loop->body.begin(), loop->body.end(), [](const Stmt& outer) {
    return ir::contains({outer}, [](const Stmt& nested) {
      if (!nested.is<ir::Copy>() && !nested.is<ir::Parallel>()) return false;
      bool reads_global = false;
      bool writes_shared = false;
      for (const ir::Access& access : effects_of(nested).accesses) {
        const ir::Scope scope = access.region.buffer->scope;
        reads_global = reads_global || (access.reads() && scope == ir::Scope::Global);
        writes_shared = writes_shared || (access.writes() && scope == ir::Scope::Shared);
      }
      return reads_global && writes_shared;
    });
  });
}

}  // namespace

void settle_gemm_waits(CompilationUnit& unit, const Setup& setup) {
  Block& body = unit.kernel.body;
  if (!contains(body, is_manual)) return;
  require_wgmma(body, Site::at_start(unit), setup.target);
  const bool detaches = contains(body, [](const Stmt& stmt) { return stmt.is<ir::DetachGemm>(); });
  if (detaches && !contains(body, is_pipelined_load)) return;
  body = ir::rewrite(body, [](const Stmt& stmt) { return is_manual(stmt) ? std::optional(Block()) : std::nullopt; });
}

}  // namespace tileweave::nvidia
