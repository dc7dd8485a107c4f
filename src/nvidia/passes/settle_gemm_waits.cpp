#include <algorithm>

#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/ops/manual_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

using ir::Gemm;

bool is_detached(const Stmt& stmt) {
  return stmt.is<Gemm>() && stmt.as<Gemm>()->completion != Gemm::Completion::InOrder;
}

void require_wgmma(const Stmt& stmt, const Site& site, const target::Target& target) {
  const auto* gemm = stmt.as<Gemm>();
  if (gemm == nullptr || gemm->completion != Gemm::Completion::AtWaitOnWgmma) return;
  if (gemm->b.buffer->scope == Scope::Shared &&
      tile_for_wgmma(*gemm, site.threads, target, target.limits.registers_per_thread))
    return;
  throw CompileError(stmt.location(), "wgmma cannot do this {} x {} x {} product of {} on {} of {}", gemm->m(),
                     gemm->n(), gemm->k(), gemm->a.buffer->dtype, site.threads, target.arch)
      .help("it needs sm_90, whole warp groups, a shared B, and multiples of 64 x 8 x 32 bytes; T.gemm does not");
}

/// Whether the compiler is asked to run loads ahead, into buffers whose reuse it then has to time itself.
bool is_pipelined_load(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || loop->kind != ir::LoopKind::Pipelined) return false;
  return std::ranges::any_of(loop->body, [](const Stmt& outer) {
    return ir::contains({outer}, [](const Stmt& nested) {
      if (!nested.is<ir::Copy>() && !nested.is<ir::Parallel>()) return false;
      bool reads_global = false;
      bool writes_shared = false;
      for (const ir::Access& access : effects_of(nested).accesses) {
        const Scope scope = access.region.buffer->scope;
        reads_global = reads_global || (access.reads() && scope == Scope::Global);
        writes_shared = writes_shared || (access.writes() && scope == Scope::Shared);
      }
      return reads_global && writes_shared;
    });
  });
}

}  // namespace

void settle_gemm_waits(CompilationUnit& unit, const Setup& setup) {
  Block& body = unit.kernel.body;
  const bool detaches = contains(body, is_detached);
  if (!detaches && !contains(body, &Stmt::is<ir::GemmWait>)) return;
  walk(body, Site::at_start(unit),
       [&](const Stmt& stmt, const Site& site) { require_wgmma(stmt, site, setup.target); });
  if (detaches && !contains(body, is_pipelined_load)) return;
  body = ir::rewrite(body, [](const Stmt& stmt) -> std::optional<Block> {
    if (!is_detached(stmt)) return stmt.is<ir::GemmWait>() ? std::optional(Block()) : std::nullopt;
    Gemm gemm = *stmt.as<Gemm>();
    gemm.completion = Gemm::Completion::InOrder;
    return Block{{stmt.location(), gemm}};
  });
}

}  // namespace tileweave::nvidia
