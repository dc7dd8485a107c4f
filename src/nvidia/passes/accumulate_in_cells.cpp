#include <algorithm>
#include <span>

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

Buffer make_token(const Buffer& fragment, const char* role) {
  return ir::make_on_chip_buffer(fragment->name + role, kInt32, Scope::Shared, {1}, fragment->declared_at);
}

/// Finds the runs of one accumulator, and rewrites them as nvidia/ops/cell_ops.h describes.
class RunFinder {
 public:
  RunFinder(Buffer fragment, const GemmTiling& tiling, std::map<Buffer, Buffer>& operand_tokens)
      : fragment_(std::move(fragment)),
        tiling_(tiling),
        sums_{make_token(fragment_, "_sums")},
        operand_tokens_(operand_tokens) {}

  Block rewrite(const Block& block, Site site) {
    Block result;
    for (auto stmt = block.begin(); stmt != block.end();) {
      auto end = std::next(stmt);
      if (only_accumulates(*stmt, site)) {
        end = std::find_if_not(end, block.end(), [&](const Stmt& next) { return continues_run(next, site); });
        add_run({stmt, end}, site, result);
      } else if (has_gemm(*stmt)) {
        result.push_back(
            map_blocks(*stmt, site, [&](const Block& nested, const Site& inside) { return rewrite(nested, inside); }));
      } else {
        result.push_back(*stmt);
      }
      while (stmt != end) site.step_over(*stmt++);
    }
    return result;
  }

 private:
  bool is_gemm(const Stmt& stmt) const {
    const auto* op = stmt.as<TensorGemm>();
    return op != nullptr && op->tiling.is_tcgen05() && op->gemm.c.buffer == fragment_;
  }

  bool has_gemm(const Stmt& stmt) const {
    return ir::contains({stmt}, [&](const Stmt& nested) { return is_gemm(nested); });
  }

  bool only_accumulates(const Stmt& stmt, const Site& site) const {
    const auto uses_otherwise = [&](const Stmt& nested) {
      return !is_gemm(nested) && effects_of(without_blocks(nested)).touches(fragment_);
    };
    return site.threads == tiling_.threads && has_gemm(stmt) && !analysis::escapes(stmt) &&
           !ir::contains({stmt}, uses_otherwise);
  }

  /// A run lasts as long as it can, so that other work goes on under its gemms.
  bool continues_run(const Stmt& stmt, const Site& site) const {
    const ir::Effects effects = effects_of(stmt);
    return effects.touches(fragment_) ? only_accumulates(stmt, site)
                                      : !effects.synchronizes && !analysis::escapes(stmt);
  }

  /// The `clear` of the first gemm in `block`, if that is sure to run.
  Expr first_clear(std::span<const Stmt> block, Site site) const {
    for (const Stmt& stmt : block) {
      if (is_gemm(stmt)) return site.facts.simplify(stmt.as<TensorGemm>()->gemm.clear);
      const auto* loop = stmt.as<ir::For>();
      if (loop != nullptr && has_gemm(stmt) && site.facts.proves(loop->extent > 0)) {
        const Expr clear = first_clear(loop->body, site.inside(stmt));
        return clear ? site.facts.simplify(substitute(clear, {{loop->var, ir::int_constant(loop->var->type, 0)}}))
                     : clear;
      }
      if (has_gemm(stmt) || analysis::escapes(stmt)) break;
      site.step_over(stmt);
    }
    return {};
  }

  void add_run(std::span<const Stmt> run, const Site& site, Block& result) {
    const Location& at =
        std::find_if(run.rbegin(), run.rend(), [&](const Stmt& stmt) { return has_gemm(stmt); })->location();
    const Expr clear = first_clear(run, site);
    const auto previous = std::find_if(result.rbegin(), result.rend(), [&](const Stmt& earlier) {
      return effects_of(earlier).touches(fragment_) || analysis::escapes(earlier);
    });
    const bool is_zero = previous != result.rend() && analysis::only_clears(*previous, fragment_, site);
    if (is_zero && clear) result.erase(std::next(previous).base());
    const bool adds = !is_zero && !(clear && is_int(clear, 1));

    // Only a run that starts with a gemm is sure which one is its first.
    const Buffer flag = is_gemm(run.front())
                            ? Buffer()
                            : ir::make_on_chip_buffer(fragment_->name + "_started", kBool, Scope::Local, {}, at);
    Expr started = flag ? load(flag, {}) : ir::bool_constant(false);
    if (flag) result.emplace_back(at, ir::Store{flag, {}, ir::bool_constant(false)});
    for (const Stmt& stmt : run) {
      append(result, ir::rewrite({stmt}, [&](const Stmt& nested) -> std::optional<Block> {
               if (!is_gemm(nested)) return std::nullopt;
               Block block = start_gemm(nested, started, adds);
               if (flag) block.emplace_back(nested.location(), ir::Store{flag, {}, ir::bool_constant(true)});
               return block;
             }));
      if (!flag) started = ir::bool_constant(true);
    }
    result.emplace_back(at, CellLoad{fragment_, sums_, tiling_, clear ? ir::bool_constant(true) : started, adds});
  }

  /// With `adds`, part of the accumulator's value is in the registers, and a gemm that clears must clear that too.
  Block start_gemm(const Stmt& stmt, const Expr& started, bool adds) {
    const auto& [gemm, tiling] = *stmt.as<TensorGemm>();
    const Location& at = stmt.location();
    CellGemm op{.b = gemm.b,
                .sums = sums_,
                .a_type = gemm.a.buffer->dtype,
                .transpose_b = gemm.transpose_b,
                .clear = logical_or(logical_not(started), gemm.clear),
                .tiling = tiling};
    Block block;
    if (gemm.a.buffer->scope == Scope::Shared) {
      op.a = gemm.a;
      op.transpose_a = gemm.transpose_a;
    } else {
      Buffer& token = operand_tokens_[gemm.a.buffer];
      if (!token) token = make_token(gemm.a.buffer, "_cells");
      op.a_cells = {token};
      block.emplace_back(at, CellStore{gemm.a.buffer, op.a_cells, tiling});
    }
    block.emplace_back(at, op);
    if (adds && !is_int(gemm.clear, 0))
      block.emplace_back(at, ir::If{gemm.clear, {{at, ir::Fill{gemm.c, ir::constant(fragment_->dtype, 0)}}}});
    return block;
  }

  Buffer fragment_;
  GemmTiling tiling_;
  Cells sums_;
  std::map<Buffer, Buffer>& operand_tokens_;
};

}  // namespace

void accumulate_in_cells(CompilationUnit& unit, const Setup& /*setup*/) {
  std::map<Buffer, GemmTiling> accumulators;
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    if (const auto* op = stmt.as<TensorGemm>(); op != nullptr && op->tiling.is_tcgen05())
      accumulators.emplace(op->gemm.c.buffer, op->tiling);
  });
  std::map<Buffer, Buffer> operand_tokens;
  for (const auto& [fragment, tiling] : accumulators)
    unit.kernel.body = RunFinder(fragment, tiling, operand_tokens).rewrite(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::nvidia
