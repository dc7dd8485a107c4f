#include <algorithm>
#include <set>

#include "analysis/dependence.h"
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/multimem_ops.h"
#include "ir/scalar.h"
#include "ir/visit.h"
#include "nvidia/passes/multicast.h"

namespace tileweave::nvidia {
namespace {

using ir::Block, ir::Buffer, ir::Combiner, ir::Expr, ir::MultimemAccess, ir::MultimemTile, ir::Region, ir::Stmt;
using Kind = MultimemTile::Kind;

constexpr int kFirstWithMultimem = 90;
constexpr int kNarrowestBits = 32, kWidestBits = 128;

template <class... Args>
[[noreturn]] void refuse(const Location& at, FormatString<Args...> reason, const Args&... args) {
  throw CompileError(at, "no multimem instruction can do this: {}", format(reason, args...))
      .help("without the pass config `tw.multimem_instructions`, it is a loop over the ranks' copies");
}

void check_operation(const MultimemTile& op, const Location& at) {
  const DType type = op.multicast().buffer->dtype;
  if (type.lanes != 1 || type.bits() < 8) refuse(at, "they have no elements of type {}", type);
  if (!type.is_float() || op.combiner == Combiner::Sum) return;
  if (op.kind == Kind::Reduce) refuse(at, "multimem.red only adds floats");
  if (type.bits() > 16) refuse(at, "there is no minimum or maximum of {}", type);
}

/// How many elements each instruction takes. Such a run is aligned, and wholly inside or outside the tensor.
int lanes_for(const MultimemTile& op, const arith::Facts& facts, const Location& at) {
  const Region& tile = op.multicast();
  const Buffer& tensor = tile.buffer;
  const int bits = tensor->dtype.bits();
  const bool has_vectors = op.kind == Kind::Store || (tensor->dtype.is_float() && bits <= 32);
  const bool has_rows = tile.axes.back() == tensor->rank() - 1 && is_int(tensor->strides.back(), 1);
  std::vector<Expr> steps(tensor->strides.begin(), tensor->strides.end() - 1);
  steps.insert(steps.end(), {tile.origin.back(), tile.extents.back(), tensor->shape.back()});
  int lanes = has_vectors && has_rows ? kWidestBits / bits : 1;
  while (!std::ranges::all_of(steps, [&](const Expr& step) { return facts.divides(lanes, step); })) lanes /= 2;
  if (lanes * bits < kNarrowestBits)
    refuse(at, "they move at least 4 bytes, and the rows of `{}` are not known to start and end at multiples of that",
           tile);
  return lanes;
}

Stmt if_inside(const Region& run, Block body, const Location& at) {
  Expr inside = ir::bool_constant(true);
  for (int axis = 0; axis < run.buffer->rank(); ++axis)
    inside = logical_and(inside, logical_and(run.origin[axis] >= 0, run.origin[axis] < run.buffer->shape[axis]));
  return {at, ir::If{inside, std::move(body)}};
}

Block in_runs(const MultimemTile& op, const arith::Facts& facts, const Location& at) {
  check_operation(op, at);
  const std::vector<Expr> shape = op.own().tile_shape();
  if (!std::all_of(shape.begin(), shape.end(), ir::as_int)) refuse(at, "the tile must have a constant shape");
  const int lanes = lanes_for(op, facts, at);
  const Buffer& tensor = op.multicast().buffer;
  const DType type = tensor->dtype.with_lanes(lanes);

  ir::Parallel loop{.extents = shape};
  loop.extents.back() = shape.back() / lanes;
  for (size_t axis = 0; axis < shape.size(); ++axis) loop.vars.push_back(ir::make_var("i"));
  const auto element = [&](int lane) {
    std::vector<Expr> coordinates(loop.vars.begin(), loop.vars.end());
    coordinates.back() = coordinates.back() * lanes + lane;
    return coordinates;
  };
  MultimemAccess access{
      .kind = op.kind, .run = Region::element(tensor, op.multicast().indices(element(0))), .combiner = op.combiner};
  access.run.extents.back() = lanes;
  const Buffer staged = ir::make_on_chip_buffer("runs", tensor->dtype, ir::Scope::Fragment, constants_of(shape), at);
  const Region all = Region::whole(staged);

  if (op.kind != Kind::LoadReduce) {
    std::vector<Expr> values;
    for (int lane = 0; lane < lanes; ++lane) values.push_back(load(staged, element(lane)));
    access.value = lanes == 1 ? values[0] : ir::scalar::pack(type, values);
    loop.body = {if_inside(access.run, {{at, access}}, at)};
    return {{at, ir::Copy{op.src, all}}, {at, loop}};
  }
  access.result = ir::make_var("folded", type);
  Block body{{at, access}};
  for (int lane = 0; lane < lanes; ++lane) {
    const Expr value = lanes == 1 ? Expr(access.result) : ir::scalar::lane(access.result, lane);
    body.emplace_back(at, ir::Store{staged, element(lane), value});
  }
  loop.body = {if_inside(access.run, body, at)};
  return {{at, ir::Fill{all, ir::constant(tensor->dtype, 0)}}, {at, loop}, {at, ir::Copy{all, op.dst}}};
}

Block with_aliases_noted(const ir::Kernel& kernel) {
  const std::set<Buffer> buffers = ir::buffers_of(kernel.body);
  return ir::rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (!stmt.is<MultimemAccess>()) return std::nullopt;
    MultimemAccess access = *stmt.as<MultimemAccess>();
    access.is_aliased = std::ranges::any_of(buffers, [&](const Buffer& other) {
      return storage_of(other) != storage_of(access.run.buffer) &&
             analysis::may_overlap(other, access.run.buffer, kernel);
    });
    return Block{{stmt.location(), access}};
  });
}

}  // namespace

void choose_multimem(ir::Function& function, const target::Target& target) {
  analysis::Site start;
  for (const ir::Requirement& requirement : function.requirements) start.facts.assume(requirement.condition);
  const auto choose = [&](const Stmt& stmt, const analysis::Site& site) -> std::optional<Block> {
    const Location& at = stmt.location();
    const auto* tma = stmt.as<ir::TmaCopy>();
    if (tma != nullptr && std::ranges::count(function.multicast, storage_of(tma->dst.buffer)) > 0)
      refuse(at, "TMA may not store to a multicast address; write T.multimem_tma_store or T.copy");
    if (!stmt.is<MultimemTile>() && !stmt.is<MultimemAccess>()) return std::nullopt;
    if (target.capability < kFirstWithMultimem) refuse(at, "they need sm_90, and the target is {}", target.arch);
    if (const auto* tile = stmt.as<MultimemTile>()) return in_runs(*tile, site.facts, at);
    return Block{if_inside(stmt.as<MultimemAccess>()->run, {stmt}, at)};
  };
  for (ir::Kernel& kernel : function.kernels) {
    kernel.body = rewrite(kernel.body, start, choose);
    kernel.body = with_aliases_noted(kernel);
  }
}

}  // namespace tileweave::nvidia
