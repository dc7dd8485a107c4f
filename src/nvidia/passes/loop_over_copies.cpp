#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/multimem_ops.h"
#include "ir/remote_ops.h"
#include "ir/scalar.h"
#include "ir/visit.h"
#include "nvidia/passes/multicast.h"

namespace tileweave::nvidia {
namespace {

using ir::Atomic, ir::Block, ir::Buffer, ir::Combiner, ir::Expr, ir::Region, ir::Stmt, ir::Var;
using Kind = ir::MultimemTile::Kind;

/// Runs `body` on each rank's copy of `region`. All ranks take them in one order, so that their sums have equal bits.
Block for_each_copy(const Region& region, const Location& at, const std::function<Stmt(const Region&)>& body) {
  const Buffer& table = ir::rank_table_of(ir::Family::Peer);
  const Var ranks = ir::make_var("ranks");
  const Var rank = ir::make_var("copy");
  const Var distance = ir::make_var("distance", kInt64);
  Region copy = region;
  copy.buffer = make_peer_view(region.buffer, ir::Family::Peer);
  copy.origin.insert(copy.origin.begin(), distance);
  copy.extents.insert(copy.extents.begin(), 1);
  for (int& axis : copy.axes) ++axis;
  const Block each{{at, ir::Let{distance, load(table, {Expr(rank) + rank_table::kDistances})}}, body(copy)};
  return {{at, ir::Let{ranks, cast(kInt32, load(table, {rank_table::kSize}))}}, {at, ir::For{rank, ranks, each}}};
}

template <class Op>
Stmt for_each_element(const Region& tile, const Location& at, const std::function<Op(const std::vector<Expr>&)>& body) {
  ir::Parallel loop{.extents = tile.tile_shape()};
  for (size_t axis = 0; axis < loop.extents.size(); ++axis) loop.vars.push_back(ir::make_var("i"));
  loop.body = {{at, body({loop.vars.begin(), loop.vars.end()})}};
  return {at, loop};
}

Block load_reduce(const ir::MultimemTile& op, const Location& at) {
  const DType type = op.src.buffer->dtype;
  const DType wide = type.bits() < 32 ? kFloat32 : type;
  const Buffer total =
      ir::make_on_chip_buffer("total", wide, ir::Scope::Fragment, constants_of(op.dst.tile_shape()), at);
  Block block{{at, ir::Fill{Region::whole(total), identity_of(op.combiner, wide)}}};
  append(block, for_each_copy(op.src, at, [&](const Region& copy) {
           return for_each_element<ir::Store>(op.dst, at, [&](const std::vector<Expr>& i) {
             const Expr next = cast(wide, load(copy.buffer, copy.indices(i)));
             return ir::Store{total, i, combine(op.combiner, load(total, i), next)};
           });
         }));
  block.push_back(for_each_element<ir::Store>(op.dst, at, [&](const std::vector<Expr>& i) {
    const Expr value = ir::scalar::convert(op.dst.buffer->dtype, cast(type, load(total, i)));
    return ir::Store{op.dst.buffer, op.dst.indices(i), value};
  }));
  return block;
}

Atomic::Kind update_for(Combiner combiner) {
  return combiner == Combiner::Sum   ? Atomic::Kind::Add
         : combiner == Combiner::Max ? Atomic::Kind::Max
                                     : Atomic::Kind::Min;
}

/// This rank's copy may be the source, so it is written last, by an ordinary copy, which reads before it writes.
Block store_over_source(const ir::MultimemTile& op, const Location& at) {
  Block block = for_each_copy(op.dst, at, [&](const Region& copy) {
    return Stmt(at, ir::If{logical_not(equals(copy.origin.front(), 0)), {{at, ir::Copy{op.src, copy}}}});
  });
  block.emplace_back(at, ir::Copy{op.src, op.dst});
  return block;
}

Block tile_loop(const ir::MultimemTile& op, const ir::Kernel& kernel, const Location& at) {
  if (op.kind == Kind::LoadReduce) return load_reduce(op, at);
  if (op.kind == Kind::Store && analysis::may_overlap(op.src.buffer, op.dst.buffer, kernel))
    return store_over_source(op, at);
  return for_each_copy(op.dst, at, [&](const Region& copy) {
    if (op.kind == Kind::Store) return Stmt(at, ir::Copy{op.src, copy});
    return for_each_element<Atomic>(op.src, at, [&](const std::vector<Expr>& i) {
      return Atomic{.kind = update_for(op.combiner),
                    .buffer = copy.buffer,
                    .indices = copy.indices(i),
                    .value = ir::scalar::convert(copy.buffer->dtype, load(op.src.buffer, op.src.indices(i))),
                    .scope = ir::MemoryScope::System};
    });
  });
}

Block signal_loop(const ir::MultimemAccess& op, const Location& at) {
  return for_each_copy(op.run, at, [&](const Region& copy) {
    return Stmt(at, Atomic{.kind = op.kind == Kind::Store ? Atomic::Kind::Store : update_for(op.combiner),
                           .buffer = copy.buffer,
                           .indices = copy.origin,
                           .value = op.value,
                           .order = ir::MemoryOrder::Release,
                           .scope = ir::MemoryScope::System});
  });
}

}  // namespace

void loop_over_copies(ir::Function& function) {
  for (ir::Kernel& kernel : function.kernels) {
    kernel.body = ir::rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const Location& at = stmt.location();
      if (const auto* tile = stmt.as<ir::MultimemTile>()) return tile_loop(*tile, kernel, at);
      if (const auto* signal = stmt.as<ir::MultimemAccess>()) return signal_loop(*signal, at);
      const auto* tma = stmt.as<ir::TmaCopy>();
      if (tma == nullptr || std::ranges::count(function.multicast, storage_of(tma->dst.buffer)) == 0)
        return std::nullopt;
      // Each copy is a group of its own, so a wait that leaves some groups pending only waits for more than it must.
      return for_each_copy(tma->dst, at, [&](const Region& copy) { return Stmt(at, ir::TmaCopy{tma->src, copy}); });
    });
  }
}

}  // namespace tileweave::nvidia
