#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

using analysis::Site;
using ir::Block;
using ir::Scope;
using ir::Stmt;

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
    return nested.is<ir::DetachGemm>() || (analysis::is_loop(nested) && has_collective(nested));
  };
  if (!has_collective(stmt) || contains(loop->body, stands_out)) return false;
  const ir::Effects effects = effects_of(stmt);
  return !effects.synchronizes && !effects.jumps && !effects.opaque && !site.facts.proves(loop->extent <= 2);
}

/// Many blocks that only accumulate keep enough loads in flight as they are.
bool hides_own_latency(const Stmt& loop, const CompilationUnit& unit) {
  constexpr int kCrowd = 8 * 132;
  const auto writes_memory = [](const ir::Access& access) {
    return access.writes() && access.region.buffer->scope != Scope::Fragment;
  };
  return analysis::block_count(unit.kernel).value_or(kCrowd) >= kCrowd &&
         std::ranges::none_of(effects_of(loop).accesses, writes_memory) &&
         !ir::contains({loop}, [](const Stmt& nested) { return nested.is<ir::Reduce>(); });
}

/// Has each trip load the next trip's fragments into spare registers, as they are in memory.
class RegisterPrefetch {
 public:
  RegisterPrefetch(CompilationUnit& unit, const Stmt& stmt, const Site& site)
      : unit_(unit),
        loop_(*stmt.as<ir::For>()),
        at_(stmt.location()),
        effects_(effects_of(stmt)),
        inner_(bound_in(loop_.body)) {
    constexpr int64_t kSpareBytesPerThread = 128;
    room_ = kSpareBytesPerThread * site.threads.count;
    Site inside = site.inside(stmt);
    for (const Stmt& nested : loop_.body) {
      add(nested, inside);
      inside.step_over(nested);
    }
  }

  std::optional<Block> result() && {
    if (first_loads_.empty()) return std::nullopt;
    loop_.body = std::move(body_);
    return Block{{at_, ir::If{loop_.extent > 0, first_loads_}}, {at_, loop_}};
  }

 private:
  void add(const Stmt& stmt, const Site& site) {
    const Stmt plain = map_exprs(stmt, [&](const ir::Expr& expr) { return site.facts.simplify(expr); });
    if (!loads_into(stmt, Scope::Fragment) || !can_run_early(plain)) return body_.push_back(stmt);
    const Location& at = stmt.location();
    ir::Copy load = *plain.as<ir::Copy>();
    const ir::Region dst = load.dst;
    const std::vector<int64_t> shape = constants_of(dst.tile_shape());
    const int64_t bytes = load.src.buffer->dtype.bytes(product(shape));
    if (bytes > room_) return body_.push_back(stmt);
    room_ -= bytes;
    load.dst = ir::Region::whole(
        ir::make_on_chip_buffer(dst.buffer->name + "_next", load.src.buffer->dtype, Scope::Fragment, shape, at));
    const auto load_for = [&](const ir::Expr& trip) { return ir::substitute({{at, load}}, {{loop_.var, trip}}); };
    append(first_loads_, load_for(ir::int_constant(loop_.var->type, 0)));
    const ir::Expr next = ir::Expr(loop_.var) + 1;
    body_.emplace_back(at, ir::Copy{load.dst, dst});
    body_.emplace_back(at, ir::If{next < loop_.extent, load_for(next)});
    unit_.remarks.add(Remark::Kind::Schedule, at, "loaded into registers one trip ahead");
  }

  bool can_run_early(const Stmt& stmt) const {
    const ir::Copy& copy = *stmt.as<ir::Copy>();
    const auto is_inner = [&](const ir::Var& var) { return inner_.contains(var); };
    const auto is_disturbed = [&](const ir::Access& access) {
      return access.reads() && analysis::may_be_written(access.region.buffer, effects_, unit_.kernel);
    };
    const std::vector<ir::Access> accesses = effects_of(stmt).accesses;
    return !has_load(loop_.extent) && copy.dst.is_whole() && copy.src.buffer->dtype.bits() >= 8 &&
           ir::uses({stmt}, loop_.var) && !ir::mentions({stmt}, is_inner) &&
           std::none_of(accesses.begin(), accesses.end(), is_disturbed);
  }

  CompilationUnit& unit_;
  ir::For loop_;
  Location at_;
  ir::Effects effects_;
  std::set<ir::Var> inner_;
  int64_t room_ = 0;
  Block first_loads_, body_;
};

}  // namespace

void pipeline_plain_loops(CompilationUnit& unit, const Setup& /*setup*/) {
  const bool multiplies = contains(unit.kernel.body, is_gemm);
  const auto pipeline = [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (!is_plain_tile_loop(stmt, site)) return std::nullopt;
    // A gemm has better uses for registers.
    if (!multiplies) return hides_own_latency(stmt, unit) ? std::nullopt : RegisterPrefetch(unit, stmt, site).result();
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
