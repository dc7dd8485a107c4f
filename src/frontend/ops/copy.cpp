#include "frontend/ops/copy.h"

#include <algorithm>

#include "frontend/ops/tiles.h"
#include "ir/scalar.h"
#include "ir/tile_ops.h"
#include "ir/unfold.h"

namespace tileweave::frontend {
namespace {

bool is_empty(const Region& region) {
  return std::ranges::any_of(region.extents, [](const Expr& size) { return is_int(size, 0); });
}

void copy_regions(Builder& b, const Region& src, const Region& dst, const CopyHints& hints) {
  if (is_empty(dst)) return;
  if (is_collective_operand(src) && is_collective_operand(dst) && !dst.axes.empty()) {
    b.emit(Copy{src, dst, hints.allow_tma, hints.vector_width});
    return;
  }
  for_each_element(b, src, dst, [&](const std::vector<Expr>& indices, const Expr& value) {
    b.emit(Store{dst.buffer, indices, scalar::convert(dst.buffer->dtype, value)});
  });
}

Expr output_size(const Expr& size, const Window& window) {
  const Expr reach = size + window.padding * 2 - window.dilation * (window.size - 1) - 1;
  return scalar::apply(Op::FloorDiv, reach, window.stride) + 1;
}

std::optional<FixedWindow> as_fixed(const Window& window) {
  for (const Expr& number : {window.size, window.stride, window.dilation, window.padding}) {
    if (!as_int(number) || number->type != kInt32) return std::nullopt;
  }
  const auto value = [](const Expr& number) { return static_cast<int>(number->int_value); };
  return FixedWindow{value(window.size), value(window.stride), value(window.dilation), value(window.padding)};
}

}  // namespace

void copy(Builder& b, const Operand& src, const Operand& dst, const CopyHints& hints) {
  if (src.form == Operand::Form::Element && dst.form == Operand::Form::Element) {
    store(b, dst, load(src.buffer(), src.region.origin));
    return;
  }
  const auto [from, to] = pair_up(b, src, dst, "T.copy");
  copy_regions(b, from, to, hints);
}

void transpose(Builder& b, const Operand& src, const Operand& dst) {
  Region from = as_matrix(src);
  const Region to = as_matrix(dst);
  const size_t rank = from.axes.size();
  if (rank >= 2) std::swap(from.axes[rank - 2], from.axes[rank - 1]);
  if (rank < 2 || !equal(from.tile_shape(), to.tile_shape())) {
    throw b.error("T.transpose needs tiles with their last two axes swapped, but `{}` is ({}) and `{}` is ({})",
                  src.region, join(src.region.extents), dst.region, join(dst.region.extents));
  }
  if (storage_of(from.buffer) != storage_of(to.buffer)) {
    copy_regions(b, from, to, {});
    return;
  }
  const Scope scope = to.buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment;
  const Region staged = Region::whole(b.allocate(scope, to.tile_shape(), to.buffer->dtype, "transposed"));
  copy_regions(b, from, staged, {});
  copy_regions(b, staged, to, {});
}

void fill(Builder& b, const Operand& dst, const Expr& value) {
  const Buffer& buffer = dst.buffer();
  const bool is_element = dst.form == Operand::Form::Element || buffer->shape.empty();
  if (is_element && (buffer->scope != Scope::Fragment || b.in_parallel() || buffer->shape.empty())) {
    store(b, dst, value);
    return;
  }
  const Region region = dst.form == Operand::Form::Whole ? dst.region : squeezed(dst.region);
  if (is_empty(region)) return;
  const Expr converted = b.sample(scalar::convert(buffer->dtype, value));
  if (is_collective_operand(region)) {
    b.emit(Fill{region, converted});
    return;
  }
  for_each_element(b, {}, region, [&](const std::vector<Expr>& indices, const Expr&) {
    b.emit(Store{buffer, indices, converted});
  });
}

void im2col(Builder& b, const Buffer& image, const Operand& tile, const Expr& row_step, const Expr& column_step,
            const Window& window) {
  const Region dst = as_matrix(tile);
  if (image->rank() != 4 || dst.axes.size() != 2) {
    throw b.error("T.im2col needs an NHWC image and a matrix, but `{}` is ({}) and `{}` is ({})", image->name,
                  join(image->shape), tile.region, join(dst.extents));
  }
  const auto integer = [&](const Expr& value) { return b.sample(scalar::index(value, "an argument of T.im2col")); };
  const Window w{integer(window.size), integer(window.stride), integer(window.dilation), integer(window.padding)};
  const std::vector<Expr>& nhwc = image->shape;
  const std::vector<Expr> shape = dst.tile_shape();
  const Expr first_row = integer(row_step) * shape[0];
  const Expr first_column = integer(column_step) * shape[1];
  const std::vector<Expr> rows = {nhwc[0], output_size(nhwc[1], w), output_size(nhwc[2], w)};
  const std::optional<FixedWindow> fixed = as_fixed(w);
  if (fixed) b.begin_aside();
  b.parallel(shape, [&](const std::vector<Expr>& at) {
    const std::vector<Expr> pixel = scalar::unflatten(first_row + at[0], rows);
    const std::vector<Expr> tap = scalar::unflatten(first_column + at[1], {w.size, w.size, nhwc[3]});
    const Expr y = pixel[1] * w.stride + tap[0] * w.dilation - w.padding;
    const Expr x = pixel[2] * w.stride + tap[1] * w.dilation - w.padding;
    // Spelled out, because the padding must be zero even where bounds guards are off or give a safe value.
    Expr inside = logical_and(pixel[0] < nhwc[0], tap[0] < w.size);
    for (const Expr& test : {y >= 0, y < nhwc[1], x >= 0, x < nhwc[2]}) inside = logical_and(inside, test);
    const Expr value = select(inside, load(image, {pixel[0], y, x, tap[2]}), scalar::convert(image->dtype, 0));
    b.emit(Store{dst.buffer, dst.indices(at), scalar::convert(dst.buffer->dtype, value)});
  });
  if (!fixed) return;
  const Block loop = b.end_aside();
  const bool is_for_tma = dst.buffer->scope == Scope::Shared && image->scope == Scope::Global;
  b.emit(is_for_tma ? Stmt(b.location(), Unfold{image, dst, first_row, first_column, *fixed, loop}) : loop.front());
}

}  // namespace tileweave::frontend
