#include "ir/buffer.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace tileweave::ir {

Buffer make_buffer(BufferNode node) {
  node.serial = next_serial();
  if (node.scope == Scope::Global && node.strides.empty()) {
    node.strides.resize(node.shape.size());
    Expr stride = int_constant(kInt64, 1);
    for (int axis = node.rank() - 1; axis >= 0; --axis) {
      node.strides[axis] = as_int(stride) ? Expr(stride->int_value) : stride;
      stride = cast(kInt64, node.shape[axis]) * stride;
    }
  }
  return Buffer(std::make_shared<BufferNode>(std::move(node)));
}

Buffer make_on_chip_buffer(std::string name, DType dtype, Scope scope, const std::vector<int64_t>& shape, Location at) {
  return make_buffer({.name = std::move(name),
                      .dtype = dtype,
                      .scope = scope,
                      .shape = {shape.begin(), shape.end()},
                      .declared_at = std::move(at),
                      .internal = true});
}

Buffer storage_of(const Buffer& buffer) { return buffer->view_of ? buffer->view_of : buffer; }

std::vector<Expr> description_of(const Buffer& buffer) {
  std::vector<Expr> parts;
  if (buffer->scope != Scope::Global || !(buffer->view_of || buffer->pointer)) return parts;
  if (const Var pointer = storage_of(buffer)->pointer) parts.emplace_back(pointer);
  parts.insert(parts.end(), buffer->shape.begin(), buffer->shape.end());
  parts.insert(parts.end(), buffer->strides.begin(), buffer->strides.end());
  return parts;
}

Buffer respelled(const Buffer& buffer, const std::function<Expr(const Expr&)>& change) {
  BufferNode node = *buffer;
  for (Expr& size : node.shape) size = change(size);
  for (Expr& stride : node.strides) stride = change(stride);
  return Buffer(std::make_shared<BufferNode>(std::move(node)));
}

std::vector<int64_t> constants_of(const std::vector<Expr>& exprs) {
  std::vector<int64_t> values;
  for (const Expr& expr : exprs) {
    TW_INVARIANT(expr->op == Op::IntConstant);
    values.push_back(expr->int_value);
  }
  return values;
}

Expr element_count(const std::vector<Expr>& shape) {
  Expr count = int_constant(kInt64, 1);
  for (const Expr& extent : shape) count = count * cast(kInt64, extent);
  return count;
}

Region Region::whole(const Buffer& buffer) {
  std::vector<int> axes(buffer->shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  return {buffer, std::vector<Expr>(axes.size(), 0), buffer->shape, axes};
}

Region Region::element(const Buffer& buffer, std::vector<Expr> indices) {
  return {buffer, std::move(indices), std::vector<Expr>(buffer->shape.size(), 1), {}};
}

bool Region::is_whole() const {
  return equal(extents, buffer->shape) &&
         std::all_of(origin.begin(), origin.end(), [](const Expr& start) { return is_int(start, 0); });
}

std::vector<Expr> Region::tile_shape() const {
  std::vector<Expr> shape;
  shape.reserve(axes.size());
  for (const int axis : axes) shape.push_back(extents[axis]);
  return shape;
}

std::vector<Expr> Region::indices(const std::vector<Expr>& coordinates) const {
  TW_INVARIANT(coordinates.size() == axes.size());
  std::vector<Expr> result = origin;
  for (size_t i = 0; i < axes.size(); ++i) result[axes[i]] = result[axes[i]] + coordinates[i];
  return result;
}

std::string to_text(Scope scope) {
  switch (scope) {
    case Scope::Global: return "global";
    case Scope::Shared: return "shared";
    case Scope::Fragment: return "fragment";
    case Scope::Local: break;
  }
  return "local";
}

std::string to_text(const Region& region) {
  if (region.is_whole()) return region.buffer->name;
  std::vector<std::string> subscripts;
  for (size_t axis = 0; axis < region.origin.size(); ++axis) {
    const Expr& start = region.origin[axis];
    const Expr& extent = region.extents[axis];
    subscripts.push_back(is_int(extent, 1) ? to_text(start) : format("{}:{}", start, start + extent));
  }
  return format("{}[{}]", region.buffer->name, join(subscripts));
}

}  // namespace tileweave::ir
