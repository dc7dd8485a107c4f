#include <algorithm>
#include <deque>

#include "analysis/dependence.h"
#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

/// No target has both kinds.
bool starts_gemm(const Stmt& stmt) {
  return is_wgmma(stmt) || (stmt.is<CellGemm>() && !stmt.as<CellGemm>()->by_issuer);
}

/// Those of `stmt`, less what it loads into slots that no gemm reads.
ir::Effects effects_on_gemms(const Stmt& stmt) {
  const auto prefetches = [](const Stmt& nested) {
    return nested.is<ir::AsyncCopies>() && nested.as<ir::AsyncCopies>()->into_free_slots;
  };
  ir::Effects effects = effects_of(stmt);
  if (!analysis::is_loop(stmt) && ir::contains({stmt}, prefetches))
    std::erase_if(effects.accesses, [](const ir::Access& access) {
      return access.writes() && access.region.buffer->scope == Scope::Shared;
    });
  return effects;
}

/// Whether `later` must wait for the gemm `running`. Instructions of one shape may queue up on one accumulator.
bool must_wait(const Stmt& later, const Stmt& running, const ir::Kernel& kernel) {
  if (later.is<CellGemm>()) return false;
  if (const auto* wait = later.as<ir::AsyncCopyWait>(); wait != nullptr && wait->spares_last_slot) return false;
  if (!is_wgmma(later)) return analysis::interfere(effects_on_gemms(later), effects_of(running), kernel);
  const TensorGemm& next = *later.as<TensorGemm>();
  const TensorGemm& first = *running.as<TensorGemm>();
  const auto feeds = [](const ir::Gemm& from, const ir::Gemm& to) { return from.c.buffer == to.a.buffer; };
  const bool same_shape = next.tiling.step_n == first.tiling.step_n && next.tiling.step_k == first.tiling.step_k;
  return feeds(first.gemm, next.gemm) || feeds(next.gemm, first.gemm) ||
         (next.gemm.c.buffer == first.gemm.c.buffer && !same_shape);
}

/// Whether gemms must end before `stmt`, whatever it touches. A guard around a load into registers is harmless.
bool is_control_flow(const Stmt& stmt) {
  const auto matters = [](const Stmt& nested) {
    return nested.is_collective() ? !nested.is<layout::DistributedLoop>()
                                  : analysis::is_loop(nested) && has_collective(nested);
  };
  return !stmt.is_collective() && ir::contains({stmt}, matters);
}

bool fills_shared_memory(const Stmt& stmt) {
  return std::ranges::any_of(effects_on_gemms(stmt).accesses, [](const ir::Access& access) {
    return access.writes() && access.begins && access.region.buffer->scope == Scope::Shared;
  });
}

void add_once(std::vector<Buffer>& buffers, const Buffer& buffer) {
  if (std::ranges::find(buffers, buffer) == buffers.end()) buffers.push_back(buffer);
}

void end_gemm(const Stmt& stmt, bool frees_accumulator, WgmmaWait& wait) {
  const TensorGemm& op = *stmt.as<TensorGemm>();
  for (const Region& operand : op.operands()) add_once(wait.operands, operand.buffer);
  if (frees_accumulator) add_once(wait.accumulators, op.gemm.c.buffer);
}

/// Straight-line code. Nothing is left running at its end, or across control flow.
class WaitPlacer {
 public:
  WaitPlacer(const ir::Kernel& kernel, size_t most_behind) : kernel_(kernel), most_behind_(most_behind) {}

  void add(const Stmt& stmt) {
    size_t needed = 0;
    for (size_t i = 0; i < running_.size(); ++i) {
      if (must_wait(stmt, running_[i].gemm, kernel_)) needed = i + 1;
    }
    if (running_.size() > most_behind_ && fills_shared_memory(stmt))
      needed = std::max(needed, running_.size() - most_behind_);
    if (stmt.is<ir::ChannelRelease>() && needed > 0) {
      running_[needed - 1].releases.push_back(stmt);
      return;
    }
    end_oldest(is_control_flow(stmt) ? running_.size() : needed);
    result_.push_back(stmt);
    if (starts_gemm(stmt)) running_.push_back({stmt});
  }

  Block finish() && {
    end_oldest(running_.size());
    return std::move(result_);
  }

 private:
  struct Running {
    Stmt gemm;
    Block releases;  // Of the slots that it reads.
  };

  void end_oldest(size_t count) {
    if (count == 0) return;
    if (running_.front().gemm.is<CellGemm>()) return end_all_in_cells();
    const Location at = running_[count - 1].gemm.location();
    WgmmaWait wait{.pending = static_cast<int>(running_.size() - count)};
    Block releases;
    for (; count > 0; --count) {
      const Running oldest = running_.front();
      running_.pop_front();
      const auto shares_accumulator = [&](const Running& other) {
        return other.gemm.as<TensorGemm>()->gemm.c.buffer == oldest.gemm.as<TensorGemm>()->gemm.c.buffer;
      };
      end_gemm(oldest.gemm, std::ranges::none_of(running_, shares_accumulator), wait);
      append(releases, oldest.releases);
    }
    result_.emplace_back(at, wait);
    append(result_, releases);
  }

  void end_all_in_cells() {
    CellWait wait;
    Block releases;
    for (const Running& running : running_) {
      const CellGemm& gemm = *running.gemm.as<CellGemm>();
      for (const Region& operand : gemm.shared_operands()) add_once(wait.operands, operand.buffer);
      if (gemm.a_cells) add_once(wait.tokens, gemm.a_cells.token);
      add_once(wait.tokens, gemm.sums.token);
      append(releases, running.releases);
    }
    result_.emplace_back(running_.back().gemm.location(), wait);
    append(result_, releases);
    running_.clear();
  }

  const ir::Kernel& kernel_;
  size_t most_behind_;  // The gemms that may still hold their tiles while another tile is filled.
  std::deque<Running> running_;
  Block result_;
};

/// Whether all that `stmt` does is to give back slots of the previous iteration.
bool releases_late(const Stmt& stmt) {
  if (const auto* branch = stmt.as<ir::If>())
    return has_collective(stmt) && branch->otherwise.empty() && std::ranges::all_of(branch->then, releases_late);
  return stmt.is<ir::ChannelRelease>() && stmt.as<ir::ChannelRelease>()->is_late;
}

/// If nothing in a loop needs the wgmmas of its own iteration, each iteration waits only for those of the one before.
std::optional<Block> wait_one_iteration_late(const Stmt& stmt, const Site& site, const ir::Kernel& kernel) {
  ir::For loop = *stmt.as<ir::For>();
  Block gemms;
  std::ranges::copy_if(loop.body, std::back_inserter(gemms), is_wgmma);
  const auto lets_them_run = [&](const Stmt& nested) {
    if (nested.is<ir::ChannelAcquire>() || releases_late(nested)) return true;
    return !is_control_flow(nested) &&
           std::ranges::none_of(gemms, [&](const Stmt& gemm) { return must_wait(nested, gemm, kernel); });
  };
  if (gemms.empty() || has_load(loop.extent) || !std::ranges::all_of(loop.body, lets_them_run)) return std::nullopt;

  const Location& at = gemms.back().location();
  const auto release = std::ranges::find_if(loop.body, releases_late);
  const auto started = static_cast<int>(std::count_if(loop.body.begin(), release, is_wgmma));
  loop.body.insert(release, {at, WgmmaWait{.pending = started}});
  WgmmaWait last;
  for (const Stmt& gemm : gemms) end_gemm(gemm, true, last);
  const Block result{{stmt.location(), loop}, {at, last}};
  // A path that skipped the loop and joined before the wait could define accumulators, which serialises the wgmmas.
  return site.facts.proves(loop.extent > 0) ? result : Block{{at, ir::If{loop.extent > 0, result}}};
}

Block place_waits(const Block& block, Site site, const ir::Kernel& kernel, size_t most_behind) {
  WaitPlacer placer(kernel, most_behind);
  for (const Stmt& stmt : block) {
    if (stmt.is_collective() || !ir::contains({stmt}, starts_gemm)) {
      placer.add(stmt);
    } else if (const auto late = stmt.is<ir::For>() ? wait_one_iteration_late(stmt, site, kernel) : std::nullopt) {
      for (const Stmt& part : *late) placer.add(part);
    } else {
      placer.add(map_blocks(stmt, site, [&](const Block& nested, const Site& inside) {
        return place_waits(nested, inside, kernel, most_behind);
      }));
    }
    site.step_over(stmt);
  }
  return std::move(placer).finish();
}

}  // namespace

void place_gemm_waits(CompilationUnit& unit, const Setup& setup) {
  // One gemm runs and one is queued. More would hide nothing, and each keeps its tiles from being reused.
  const size_t most_behind = setup.strategy.frugal ? 0 : 2;
  unit.kernel.body = place_waits(unit.kernel.body, Site::at_start(unit), unit.kernel, most_behind);
}

}  // namespace tileweave::nvidia
