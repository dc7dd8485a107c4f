#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

bool is_gemm(const Stmt& stmt) { return stmt.is<ir::Gemm>(); }

bool loads_into(const Stmt& stmt, Scope scope) {
  const auto* copy = stmt.as<ir::Copy>();
  return copy != nullptr && copy->src.buffer->scope == Scope::Global && copy->dst.buffer->scope == scope;
}

/// An innermost loop of tile operations, with nothing in it that its author times.
bool is_plain_tile_loop(const Stmt& stmt, const Site& site) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || (loop->kind != ir::LoopKind::Serial && loop->kind != ir::LoopKind::Pipelined)) return false;
  const auto stands_out = [](const Stmt& nested) {
    return (is_gemm(nested) && nested.as<ir::Gemm>()->completion != ir::Gemm::Completion::InOrder) ||
           (analysis::is_loop(nested) && has_collective(nested));
  };
  if (!has_collective(stmt) || contains(loop->body, stands_out)) return false;
  const ir::Effects effects = effects_of(stmt);
  return !effects.synchronizes && !effects.jumps && !effects.opaque && !site.facts.proves(loop->extent <= 2);
}

/// Many blocks that only accumulate keep enough loads in flight as they are.
bool hides_own_latency(const Stmt& loop, const CompilationUnit& unit, const target::Tuning& tuning) {
  const int crowd = tuning.blocks_that_hide_latency * tuning.multiprocessors;
  const auto writes_memory = [](const ir::Access& access) {
    return access.writes() && access.region.buffer->scope != Scope::Fragment;
  };
  return analysis::block_count(unit.kernel).value_or(crowd) >= crowd &&
         std::ranges::none_of(effects_of(loop).accesses, writes_memory) && !ir::contains({loop}, &Stmt::is<ir::Reduce>);
}

/// Cuts each load of a whole fragment in two: into spare registers, as the data is in memory, and from there.
Block with_landing_buffers(const Stmt& stmt, const Site& site, CompilationUnit& unit, const target::Tuning& tuning) {
  ir::For loop = *stmt.as<ir::For>();
  const ir::Effects effects = effects_of(stmt);
  const std::set<ir::Var> inner = bound_in(loop.body);
  int64_t room = tuning.prefetch_bytes_per_thread * site.threads.count;
  loop.body = rewrite(loop.body, site.inside(stmt), [&](const Stmt& nested, const Site& here) -> std::optional<Block> {
    if (!loads_into(nested, Scope::Fragment)) return Block{nested};
    const Stmt plain = map_exprs(nested, [&](const Expr& expr) { return here.facts.simplify(expr); });
    const auto [src, dst] = std::pair(plain.as<ir::Copy>()->src, plain.as<ir::Copy>()->dst);
    // Registers are spent only on a load that moves with the loop, and on nothing else in it.
    if (!dst.is_whole() || src.buffer->dtype.bits() < 8 || !ir::uses({plain}, loop.var) ||
        ir::mentions({plain}, [&](const ir::Var& var) { return inner.contains(var); }) || effects.writes(src.buffer)) {
      return Block{nested};
    }
    const std::vector<int64_t> shape = constants_of(dst.tile_shape());
    const int64_t bytes = src.buffer->dtype.bytes(product(shape));
    if (bytes > room) return Block{nested};
    room -= bytes;
    const Location& at = nested.location();
    ir::Copy load = *plain.as<ir::Copy>();
    load.dst = Region::whole(
        ir::make_on_chip_buffer(dst.buffer->name + "_next", src.buffer->dtype, Scope::Fragment, shape, at));
    unit.landing_buffers.insert(load.dst.buffer);
    return Block{{at, load}, {at, ir::Copy{load.dst, dst}}};
  });
  return {{stmt.location(), loop}};
}

}  // namespace

void prepare_prefetching(CompilationUnit& unit, const Setup& setup) {
  const target::Tuning& tuning = setup.target.tuning;
  const bool multiplies = contains(unit.kernel.body, is_gemm);
  const auto pipeline = [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (!is_plain_tile_loop(stmt, site)) return std::nullopt;
    // A gemm has better uses for registers.
    if (!multiplies && hides_own_latency(stmt, unit, tuning)) return std::nullopt;
    if (!multiplies) return with_landing_buffers(stmt, site, unit, tuning);
    ir::For loop = *stmt.as<ir::For>();
    const auto fills_shared = [](const Stmt& nested) { return loads_into(nested, Scope::Shared); };
    if (loop.stages > 0 || !contains(loop.body, is_gemm) || !contains(loop.body, fills_shared)) return std::nullopt;
    loop.kind = ir::LoopKind::Pipelined;
    loop.stages = 2;
    unit.remarks.add(Remark::Kind::Schedule, stmt.location(), "pipelined, since it loads tiles for a gemm");
    return Block{{stmt.location(), loop}};
  };
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), pipeline);
}

}  // namespace tileweave::passes
