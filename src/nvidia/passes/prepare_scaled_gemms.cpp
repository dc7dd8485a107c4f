#include "ir/control.h"
#include "nvidia/ops/gemm_tiling.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

using ir::Gemm;

void check_instruction(const Gemm& gemm, const Location& at, layout::ThreadRange threads,
                       const target::Target& target) {
  if (!target.has.scaled_mma) {
    throw CompileError(at, "{} has no block-scaled gemm into a fragment", target.arch)
        .help("{}", target.has.tcgen05 ? "it has those of 8-bit and unpacked floats into tensor memory"
                                       : "it needs sm_120 or sm_121");
  }
  if (tile_for_mma_sync(gemm, threads, target)) return;
  throw CompileError(
      at, "a block-scaled gemm needs whole warps and a multiple of 16 x 8 results, and here {} compute {} x {}",
      threads, gemm.m(), gemm.n());
}

/// What cannot be proved of the words that it takes is added to `checks`.
void check_start(const Gemm& gemm, const Region& words, const Location& at, const Site& site, Block& checks) {
  constexpr int kDepth = Gemm::Scales::kDepthOfWord;
  const Expr& first = gemm.scales.first;
  const int64_t covered = words.tile_shape()[1]->int_value * kDepth;
  const Expr is_whole = site.facts.divides(kDepth, first) ? ir::bool_constant(true) : equals(first % kDepth, 0);
  const Expr fits = logical_and(is_whole, logical_and(first >= 0, first + gemm.k() <= covered));
  if (site.facts.proves(fits)) return;
  const std::string message =
      format("k_start must be a multiple of {} from 0 to {}, since `{}` has the factors of {} elements", kDepth,
             covered - gemm.k(), words.buffer->name, covered);
  if (site.facts.proves(logical_not(fits))) throw CompileError(at, "{}", message);
  checks.emplace_back(at, ir::Assert{fits, message});
}

Block prepare(Gemm gemm, const Location& at, const Site& site, CompilationUnit& unit) {
  Block block;
  for (Region* words : {&gemm.scales.a, &gemm.scales.b}) {
    if (!gemm.scales.in_chunks) check_start(gemm, *words, at, site, block);
    const Buffer buffer = words->buffer;
    if (buffer->scope != Scope::Fragment) continue;
    unit.remarks.add(Remark::Kind::Inserted, at, "copies `{}` to shared memory", buffer->name);
    const Region moved = Region::whole(unit.add_temporary(buffer->name + "_tile", buffer->dtype, Scope::Shared,
                                                          constants_of(words->tile_shape()), at));
    block.emplace_back(at, ir::Copy{*words, moved});
    *words = moved;
  }
  block.emplace_back(at, std::move(gemm));
  return block;
}

}  // namespace

void prepare_scaled_gemms(CompilationUnit& unit, const Setup& setup) {
  unit.kernel.body =
      rewrite(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
        const auto* gemm = stmt.as<Gemm>();
        if (gemm == nullptr || !gemm->is_scaled()) return std::nullopt;
        check_instruction(*gemm, stmt.location(), site.threads, setup.target);
        return prepare(*gemm, stmt.location(), site, unit);
      });
}

}  // namespace tileweave::nvidia
