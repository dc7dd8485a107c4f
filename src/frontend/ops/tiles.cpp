#include "frontend/ops/tiles.h"

#include <algorithm>

#include "ir/remote_ops.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

constexpr int64_t kMaxUnrolledElements = 256;

int nearness_to_registers(Scope scope) { return scope == Scope::Global ? 0 : scope == Scope::Shared ? 1 : 2; }

std::vector<Expr> without_ones(std::vector<Expr> extents) {
  std::erase_if(extents, [](const Expr& extent) { return is_int(extent, 1); });
  return extents;
}

void spread_from_corner(const Builder& b, Region& corner, const Region& tile, std::string_view operation) {
  std::vector<Expr> extents = tile.extents;
  while (extents.size() > corner.extents.size() && is_int(extents.front(), 1)) extents.erase(extents.begin());
  if (extents.size() > corner.extents.size()) {
    throw b.error("in {}, `{}` has {} axes, too few for a tile of shape ({})", operation, corner.buffer->name,
                  corner.buffer->rank(), join(tile.extents));
  }
  std::copy_backward(extents.begin(), extents.end(), corner.extents.end());
}

/// A whole buffer whose axis has one element faces a longer one: it is taken as that long, and cut off at its edge.
void widen_unit_axes(Region& whole, const Region& other) {
  auto theirs = other.extents.rbegin();
  for (auto ours = whole.extents.rbegin(); ours != whole.extents.rend() && theirs != other.extents.rend(); ++ours) {
    if (is_int(*ours, 1)) *ours = *theirs;
    ++theirs;
  }
}

bool differ_provably(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  const auto may_agree = [](const Expr& x, const Expr& y) {
    return !as_int(x) || !as_int(y) || as_int(x) == as_int(y);
  };
  return !std::equal(a.begin(), a.end(), b.begin(), b.end(), may_agree);
}

bool overruns(const Region& region, int axis) {
  if (region.buffer->scope == Scope::Global) return false;
  const int64_t size = as_int(region.buffer->shape[axis]).value_or(INT64_MAX);
  return as_int(region.origin[axis]).value_or(0) + as_int(region.extents[axis]).value_or(0) > size;
}

/// How much of a tile of `length` a slice of `region` takes along `axis`: no store passes the slice's end.
Expr within_slice(const Builder& b, const Region& region, int axis, const Expr& length) {
  const Expr& extent = region.extents[axis];
  const std::optional<int64_t> spare = as_int(b.facts().difference(extent, length));
  const std::optional<int64_t> beyond_edge =
      as_int(b.facts().difference(region.origin[axis] + extent, region.buffer->shape[axis]));
  if (spare >= 0 || beyond_edge >= 0) return length;
  if (!as_int(extent) || !as_int(length)) return min(length, extent);
  throw b.error("`{}` has {} elements along axis {}, too few for a tile of {}", region, extent, axis, length)
      .help("slice the source to match, or give just the corner, as in `{}[{}]`", region.buffer->name,
            join(region.origin));
}

/// Tests only the axes that are not known to fit.
Expr is_inside(const Region& region, const std::vector<Expr>& indices) {
  Expr inside = bool_constant(true);
  if (region.buffer->scope == Scope::Global) return inside;
  for (const int axis : region.axes) {
    if (!overruns(region, axis) && as_int(region.extents[axis]) && as_int(region.buffer->shape[axis])) continue;
    inside = logical_and(inside, indices[axis] < region.buffer->shape[axis]);
  }
  return inside;
}

/// The loop's shape: where a size is known only at run time, all that an on-chip side could hold.
std::vector<Expr> covering_shape(const Region& src, const Region& dst) {
  std::vector<Expr> shape = dst.tile_shape();
  for (const Region* side : {&src, &dst}) {
    if (!*side || nearness_to_registers(side->buffer->scope) < 2) continue;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (!as_int(shape[i])) shape[i] = side->buffer->shape[side->axes[i]];
    }
  }
  return shape;
}

/// Whether an element may be read after another has been stored in its place.
bool may_shift_onto_itself(const Region& src, const Region& dst) {
  if (storage_of(src.buffer) != storage_of(dst.buffer) || dst.axes.empty() || peer_family(src.buffer) ||
      peer_family(dst.buffer))
    return false;
  const auto is_aligned = [&](int axis) { return equal(src.origin[axis], dst.origin[axis]); };
  return src.buffer != dst.buffer || src.axes != dst.axes || !std::ranges::all_of(src.axes, is_aligned);
}

/// A copy of `tile` in registers.
Region set_aside(Builder& b, const Region& tile) {
  const Buffer& buffer = tile.buffer;
  std::vector<Expr> shape = tile.tile_shape();
  for (size_t i = 0; i < shape.size(); ++i) {
    if (as_int(shape[i])) continue;
    if (buffer->scope == Scope::Global)
      throw b.error("`{}` may overlap its destination, and so needs a constant shape", tile);
    shape[i] = buffer->shape[tile.axes[i]];
  }
  const Scope scope = buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment;
  Region held = Region::whole(b.allocate(scope, shape, buffer->dtype, buffer->name + "_moved"));
  held.extents = tile.tile_shape();
  for_each_element(b, tile, held, [&](const std::vector<Expr>& indices, const Expr& value) {
    b.emit(Store{held.buffer, indices, value});
  });
  return held;
}

}  // namespace

Region squeezed(Region region) {
  region.axes.clear();
  for (int axis = 0; axis < region.buffer->rank(); ++axis) {
    if (!is_int(region.extents[axis], 1)) region.axes.push_back(axis);
  }
  if (region.axes.empty() && region.buffer->rank() > 0) region.axes = {region.buffer->rank() - 1};
  return region;
}

Region as_matrix(const Operand& operand) {
  Region region = squeezed(operand.region);
  const int rank = region.buffer->rank();
  if (rank >= 2 && region.axes.size() < 2 && region.axes[0] >= rank - 2) region.axes = {rank - 2, rank - 1};
  return region;
}

RegionPair pair_up(const Builder& b, const Operand& src, const Operand& dst, std::string_view operation) {
  using Form = Operand::Form;
  Region from = src.region;
  Region to = dst.region;
  const auto mismatch = [&] {
    return b.error("{} cannot pair `{}`, of shape ({}), with `{}`, of shape ({})", operation, src.region,
                   join(src.region.extents), dst.region, join(dst.region.extents));
  };
  if (src.form == Form::Whole && dst.form == Form::Whole &&
      differ_provably(without_ones(from.extents), without_ones(to.extents))) {
    throw mismatch().help("give the corner of the tile, as in `{}[{}]`, or a slice", from.buffer->name,
                          join(from.origin));
  }
  if (src.form == Form::Element) spread_from_corner(b, from, dst.region, operation);
  if (dst.form == Form::Element) spread_from_corner(b, to, src.region, operation);
  const auto tile_rank = [](const Region& region) { return without_ones(region.extents).size(); };
  if (src.form == Form::Whole && tile_rank(from) < tile_rank(to)) widen_unit_axes(from, to);
  if (dst.form == Form::Whole && tile_rank(to) < tile_rank(from)) widen_unit_axes(to, from);
  if (tile_rank(from) != tile_rank(to)) throw mismatch().help("nothing is broadcast; write a T.Parallel loop for that");

  from = squeezed(std::move(from));
  to = squeezed(std::move(to));
  if (from.axes.empty() || to.axes.empty()) from.axes = to.axes = {};
  const bool dst_leads = nearness_to_registers(to.buffer->scope) > nearness_to_registers(from.buffer->scope);
  for (size_t i = 0; i < from.axes.size(); ++i) {
    Expr& given = from.extents[from.axes[i]];
    Expr& taken = to.extents[to.axes[i]];
    if (dst_leads && as_int(given) && as_int(taken) && taken->int_value < given->int_value) {
      throw mismatch().help("the destination is too small for the source");
    }
    if (!dst_leads && dst.form == Form::Slice) given = within_slice(b, to, to.axes[i], given);
    (dst_leads ? given : taken) = dst_leads ? taken : given;
  }
  return {from, to};
}

bool is_collective_operand(const Region& region) {
  const Scope scope = region.buffer->scope;
  return scope != Scope::Local && std::ranges::all_of(region.axes, [&](int axis) {
           return !overruns(region, axis) && (scope != Scope::Fragment || as_int(region.extents[axis]));
         });
}

std::vector<Expr> begin_private_loops(Builder& b, const std::vector<Expr>& shape, bool vectorize) {
  int64_t elements = 1;
  for (const Expr& extent : shape) {
    elements =
        std::min(elements * std::min(as_int(extent).value_or(kMaxUnrolledElements + 1), kMaxUnrolledElements + 1),
                 kMaxUnrolledElements + 1);
  }
  std::vector<Expr> coordinates;
  for (const Expr& extent : shape) {
    LoopKind kind = elements <= kMaxUnrolledElements ? LoopKind::Unrolled : LoopKind::Serial;
    if (vectorize && kind == LoopKind::Unrolled && coordinates.size() + 1 == shape.size()) kind = LoopKind::Vectorized;
    coordinates.push_back(is_int(extent, 1) ? Expr(0) : b.begin_loop({.stop = extent}, {.kind = kind}));
  }
  return coordinates;
}

void for_each_element(Builder& b, const Region& src, const Region& dst,
                      const std::function<void(const std::vector<Expr>& indices, const Expr& value)>& body) {
  const Region to = pinned(b, {Operand::Form::Slice, dst}).region;
  Region from = src ? pinned(b, {Operand::Form::Slice, src}).region : src;
  if (from && may_shift_onto_itself(src, dst)) from = set_aside(b, from);
  const std::vector<Expr> shape = covering_shape(from, to);
  const int outer = b.depth();
  std::vector<Expr> coordinates;
  if (to.buffer->scope == Scope::Local || (from && from.buffer->scope == Scope::Local)) {
    coordinates = begin_private_loops(b, shape, !from || storage_of(from.buffer) != storage_of(to.buffer));
  } else {
    coordinates = b.begin_parallel(shape.empty() ? std::vector<Expr>{1} : shape);
    coordinates.resize(shape.size());
  }

  const std::vector<Expr> indices = to.indices(coordinates);
  Expr wanted = is_inside(to, indices);
  for (size_t i = 0; i < shape.size(); ++i) {
    const Expr& extent = to.extents[to.axes[i]];
    if (!as_int(extent) && as_int(shape[i])) wanted = logical_and(wanted, coordinates[i] < extent);
  }
  b.begin_if(wanted);
  Expr value;
  if (from) {
    const std::vector<Expr> at = from.indices(coordinates);
    value = select(is_inside(from, at), load(from.buffer, at), scalar::convert(from.buffer->dtype, 0));
  }
  body(indices, value);
  b.end_to(outer);
}

}  // namespace tileweave::frontend
