#include "ir/scale_ops.h"

#include "ir/annotations.h"
#include "ir/control.h"

namespace tileweave::ir {

void Units::fields(Fields& f) {
  f.data("width", width);
  f.data("count", count);
  f.data("offset", offset);
  f.data("span", span);
}

void Scale::fields(Fields& f) {
  f.data("units", units);
  f.expr("unit", unit);
  f.block("body", body);
}

void DeclarePrivate::fields(Fields& f) {
  f.buffer("buffer", buffer);
  f.data("width", width);
}

void DeclarePart::fields(Fields& f) {
  f.buffer("part", part);
  f.buffer("whole", whole);
  f.region("region", region);
}

std::vector<Expr> Collective::combine(const std::vector<Expr>& earlier, const std::vector<Expr>& later,
                                      Block& block) const {
  Block call;
  for (size_t k = 0; k < left.size(); ++k) {
    call.emplace_back(body.back().location(), Let{left[k], cast(left[k]->type, earlier[k])});
    call.emplace_back(body.back().location(), Let{right[k], cast(right[k]->type, later[k])});
  }
  append(call, body);
  call = with_fresh_bindings(call);
  block.insert(block.end(), call.begin(), call.end() - 1);
  std::vector<Expr> results;
  for (const Expr& value : call.back().as<Yield>()->values) {
    results.emplace_back(make_var("combined", value->type));
    block.emplace_back(call.back().location(), Let{results.back()->var, value});
  }
  return results;
}

void Collective::fields(Fields& f) {
  f.data("kind", kind);
  f.data("among", among);
  f.buffers("operands", operands);
  f.data("dim", dim);
  f.bindings("left", left);
  f.bindings("right", right);
  f.block("body", body);
}

void Collective::effects(Effects& e) const {
  for (const Buffer& operand : operands) {
    if (kind == Kind::AllGather && operand == operands.front()) {
      e.read(Region::whole(operand));
    } else {
      e.update(Region::whole(operand));
    }
  }
  e.synchronizes = true;
}

Region region_within(const Region& region, const Region& inner) {
  Region result{.buffer = region.buffer, .origin = region.indices(inner.origin), .extents = region.extents};
  for (size_t axis = 0; axis < region.axes.size(); ++axis) result.extents[region.axes[axis]] = inner.extents[axis];
  for (const int axis : inner.axes) result.axes.push_back(region.axes[axis]);
  return result;
}

size_t depth_of(const Buffer& operand) {
  size_t depth = operand->shape.size();
  while (depth > 0 && is_int(operand->shape[depth - 1], 1)) --depth;
  return depth;
}

}  // namespace tileweave::ir
