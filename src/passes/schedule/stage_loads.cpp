#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Region;
using ir::Scope;
using ir::Stmt;

constexpr int64_t kLeastTileBytes = 4096;

int64_t bytes_of(const Buffer& buffer) { return buffer->dtype.bytes(product(constants_of(buffer->shape))); }

const ir::For* as_pipelined_gemm_loop(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  const auto is_gemm = [](const Stmt& nested) { return nested.is<ir::Gemm>(); };
  return loop != nullptr && loop->stages > 0 && std::ranges::any_of(loop->body, is_gemm) ? loop : nullptr;
}

/// What shared memory is left if nothing is reused, and pipelined loops get the stages that they ask for.
int64_t spare_bytes(const Block& body, const target::Target& target) {
  constexpr int64_t kForBarriers = 1024;
  std::map<Buffer, int> slots;
  for (const Buffer& buffer : buffers_of(body)) {
    if (buffer->scope == Scope::Shared) slots[storage_of(buffer)] = 1;
  }
  ir::walk(body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<ir::For>();
    if (loop == nullptr || loop->stages == 0) return;
    const ir::Effects effects = effects_of(stmt);
    for (auto& [buffer, count] : slots) count = effects.writes(buffer) ? std::max({count, loop->stages, 2}) : count;
  });
  int64_t spare = target.limits.shared_bytes - kForBarriers;
  for (const auto& [buffer, count] : slots) spare -= count * bytes_of(buffer);
  return spare;
}

class LoadStager {
 public:
  LoadStager(CompilationUnit& unit, const target::Target& target)
      : unit_(unit), effects_(analysis::summary_of(unit.kernel.body)), spare_(spare_bytes(unit.kernel.body, target)) {}

  Block stage_in(ir::For loop, const Location& at, Site site) {
    Block body;
    for (const Stmt& stmt : loop.body) {
      body.push_back(staged(stmt, site, loop, body));
      site.step_over(stmt);
    }
    loop.body = std::move(body);
    return {{at, loop}};
  }

 private:
  /// `stmt`, reading from shared memory what the copies that are added to `before` bring there.
  Stmt staged(const Stmt& stmt, const Site& site, const ir::For& outer, Block& before) {
    const Location& at = stmt.location();
    if (const auto* copy = stmt.as<ir::Copy>(); copy != nullptr && copy->dst.buffer->scope == Scope::Fragment) {
      const Buffer tile = stage(copy->src, outer, at, before);
      return tile ? Stmt(at, ir::Copy{Region::whole(tile), copy->dst}) : stmt;
    }
    const auto* loop = stmt.as<ir::Parallel>();
    // A loop that fills shared memory can run ahead as it is.
    const auto writes_memory = [](const ir::Access& access) {
      return access.writes() && access.region.buffer->scope != Scope::Fragment;
    };
    if (loop == nullptr || std::ranges::any_of(effects_of(stmt).accesses, writes_memory)) return stmt;
    const auto redirect = [&](const Expr& expr) {
      const std::optional<Region> box = expr->op == ir::Op::Load ? box_read_by(expr, stmt, site) : std::nullopt;
      const Buffer tile = box ? stage(*box, outer, at, before) : Buffer();
      return tile ? load(tile, {loop->vars.begin(), loop->vars.end()}) : expr;
    };
    return ir::transform({stmt}, redirect).front();
  }

  static std::optional<Region> box_read_by(const Expr& access, const Stmt& parallel, const Site& site) {
    const ir::Parallel& loop = *parallel.as<ir::Parallel>();
    if (access->buffer->scope != Scope::Global || access->type != access->buffer->dtype) return std::nullopt;
    std::optional<Region> box = box_swept_by(Region::element(access->buffer, access->args), loop.vars, loop.extents,
                                             site.inside(parallel).facts);
    if (!box) return std::nullopt;
    const std::set<ir::Var> inner = ir::bound_in({parallel});
    const auto is_inner = [&](const ir::Var& var) { return inner.contains(var); };
    const auto moves = [&](const Expr& index) { return mentions(index, is_inner); };
    return mentions(box->buffer, is_inner) || std::ranges::any_of(box->origin, moves) ? std::nullopt : box;
  }

  Buffer stage(const Region& source, const ir::For& outer, const Location& at, Block& before) {
    const Buffer& tensor = source.buffer;
    const std::vector<Expr> shape = source.tile_shape();
    const auto is_private = [&](const Expr& index) { return has_load(index) || uses(index, unit_.thread); };
    // The guards of a tensor that the launcher has not checked need not keep a load inside its memory.
    if (!unit_.alignment.is_launch_tensor(tensor) || peer_family(tensor) || tensor->dtype.bits() < 8 ||
        shape.size() != 2 || source.axes.back() != tensor->rank() - 1 ||
        !std::all_of(shape.begin(), shape.end(), ir::as_int) || std::ranges::any_of(source.origin, is_private) ||
        analysis::may_be_written(tensor, effects_, unit_.kernel)) {
      return {};
    }
    Buffer tile =
        ir::make_on_chip_buffer(tensor->name + "_staged", tensor->dtype, Scope::Shared, constants_of(shape), at);
    const int64_t ring_bytes = std::max(outer.stages, 2) * bytes_of(tile);
    if (bytes_of(tile) < kLeastTileBytes || ring_bytes > spare_) return {};
    spare_ -= ring_bytes;
    before.emplace_back(at, ir::Copy{source, Region::whole(tile)});
    unit_.remarks.add(Remark::Kind::Inserted, at, "`{}` comes through shared memory, where it can be loaded ahead",
                      tensor->name);
    return tile;
  }

  CompilationUnit& unit_;
  ir::Effects effects_;
  int64_t spare_;
};

}  // namespace

void stage_loads(CompilationUnit& unit, const Setup& setup) {
  const Block& body = unit.kernel.body;
  // A staged tile is read whole, also where its author's conditions would have kept a load in bounds.
  if (!unit.switches.guard_global_accesses || !unit.switches.insert_barriers || effects_of(body).synchronizes ||
      !contains(body, as_pipelined_gemm_loop)) {
    return;
  }
  LoadStager stager(unit, setup.target);
  unit.kernel.body =
      rewrite(body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
        const ir::For* loop = as_pipelined_gemm_loop(stmt);
        if (loop == nullptr || site.threads != unit.threads()) return std::nullopt;
        return stager.stage_in(*loop, stmt.location(), site.inside(stmt));
      });
}

}  // namespace tileweave::passes
