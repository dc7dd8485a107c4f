#include <algorithm>

#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/tile_ops.h"
#include "nvidia/passes/passes.h"
#include "support/math.h"

namespace tileweave::nvidia {
namespace {

using ir::MbarrierOp;

void check_load(const Region& tile, const Location& at, const target::Target& target) {
  if (!target.has.launch_control)
    throw CompileError(at, "TMA on {} cannot unpack {}", target.arch, tile.buffer->dtype.packed())
        .help("it needs sm_100 or later");
  if (!std::ranges::all_of(tile.extents, [](const Expr& extent) { return as_int(extent).has_value(); }))
    throw CompileError(at, "TMA cannot copy to `{}`: the tile must have a constant shape", tile);
}

/// Each copy has a barrier of its own. All its threads arrive, so that none can miss a phase.
Block load_and_wait(const ir::Copy& copy, const Location& at, const Site& site, CompilationUnit& unit, Block& setup) {
  const Buffer& tile = copy.dst.buffer;
  const Buffer barriers = unit.add_temporary(tile->name + "_loaded", kUInt64, Scope::Shared, {1}, at);
  const Buffer parity = unit.add_temporary("parity", kInt32, Scope::Local, {}, at);
  append(setup, {{at, ir::MbarrierInit{barriers, {site.threads.count}}}, {at, ir::Store{parity, {}, 0}}});
  const Region barrier = Region::element(barriers, {0});
  const Expr bytes = tile->dtype.packed().bytes(product(constants_of(copy.dst.extents)));
  const Block start{{at, MbarrierOp{MbarrierOp::Kind::Expect, barrier, bytes}},
                    {at, ir::TmaCopy{copy.src, copy.dst, barrier}}};
  return {{at, ir::OneThread{start}},
          {at, MbarrierOp{MbarrierOp::Kind::Arrive, barrier}},
          {at, MbarrierOp{MbarrierOp::Kind::Wait, barrier, load(parity, {})}},
          {at, ir::Store{parity, {}, 1 - load(parity, {})}}};
}

}  // namespace

void load_unpacked_tiles(CompilationUnit& unit, const Setup& setup) {
  Block start;
  const Block body =
      rewrite(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
        if (const auto* load = stmt.as<ir::TmaCopy>(); load != nullptr && load->dst.buffer->dtype.is_unpacked())
          check_load(load->dst, stmt.location(), setup.target);
        const auto* copy = stmt.as<ir::Copy>();
        if (copy == nullptr || !copy->dst.buffer->dtype.is_unpacked()) return std::nullopt;
        check_load(copy->dst, stmt.location(), setup.target);
        return load_and_wait(*copy, stmt.location(), site, unit, start);
      });
  append(start, body);
  unit.kernel.body = std::move(start);
}

}  // namespace tileweave::nvidia
