#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

int64_t bytes_of(const Buffer& buffer) { return buffer->dtype.bytes(product(constants_of(buffer->shape))); }

bool is_pipelined_gemm_loop(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  return loop != nullptr && loop->stages > 0 && std::ranges::any_of(loop->body, &Stmt::is<ir::Gemm>);
}

/// Only a copy that leaves its elements as they are can be asynchronous.
bool converts_into_shared(const Stmt& stmt) {
  const auto* copy = stmt.as<ir::Copy>();
  return copy != nullptr && copy->src.buffer->scope == Scope::Global && copy->dst.buffer->scope == Scope::Shared &&
         copy->src.buffer->dtype != copy->dst.buffer->dtype;
}

bool may_gain(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  return is_pipelined_gemm_loop(stmt) ||
         (loop != nullptr && loop->stages > 1 && std::ranges::any_of(loop->body, converts_into_shared));
}

class LoadStager {
 public:
  LoadStager(CompilationUnit& unit, const Setup& setup)
      : unit_(unit), effects_(analysis::summary_of(unit.kernel.body)), setup_(setup) {}

  Block stage_in(const Stmt& whole, Site site) {
    ir::For loop = *whole.as<ir::For>();
    const Location& at = whole.location();
    const bool stages_all = is_pipelined_gemm_loop(whole) && site.threads == unit_.threads();
    Block body;
    for (const Stmt& stmt : loop.body) {
      body.push_back(stages_all || converts_into_shared(stmt) ? staged(stmt, site, body) : stmt);
      site.step_over(stmt);
    }
    loop.body = std::move(body);
    return {{at, loop}};
  }

 private:
  /// `stmt`, reading from shared memory what the copies that are added to `before` bring there.
  Stmt staged(const Stmt& stmt, const Site& site, Block& before) {
    const Location& at = stmt.location();
    if (const auto* copy = stmt.as<ir::Copy>();
        copy != nullptr && (copy->dst.buffer->scope == Scope::Fragment || converts_into_shared(stmt))) {
      const Buffer tile = stage(copy->src, at, before);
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
      const Buffer tile = box ? stage(*box, at, before) : Buffer();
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

  Buffer stage(const Region& source, const Location& at, Block& before) {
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
    if (bytes_of(tile) < setup_.target.tuning.least_staged_tile_bytes ||
        unit_.staged_tiles == setup_.strategy.most_staged_tiles)
      return {};
    ++unit_.staged_tiles;
    before.emplace_back(at, ir::Copy{source, Region::whole(tile)});
    unit_.remarks.add(Remark::Kind::Inserted, at, "`{}` comes through shared memory, where it can be loaded ahead",
                      tensor->name);
    return tile;
  }

  CompilationUnit& unit_;
  ir::Effects effects_;
  const Setup& setup_;
};

}  // namespace

void stage_loads(CompilationUnit& unit, const Setup& setup) {
  const Block& body = unit.kernel.body;
  // A staged tile is read whole, also where its author's conditions would have kept a load in bounds.
  if (!unit.switches.guard_global_accesses || !unit.switches.insert_barriers || effects_of(body).synchronizes ||
      !contains(body, may_gain)) {
    return;
  }
  LoadStager stager(unit, setup);
  unit.kernel.body =
      rewrite(body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
        if (!may_gain(stmt)) return std::nullopt;
        return stager.stage_in(stmt, site.inside(stmt));
      });
}

}  // namespace tileweave::passes
