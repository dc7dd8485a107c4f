#include "layout/swizzle.h"

#include "ir/scalar.h"
#include "support/error.h"

namespace tileweave::layout {

using ir::Expr;

std::vector<Expr> Swizzle::digits(const Expr& row, const Expr& column, int bits) const {
  const int width = bytes * 8 / bits;
  const int chunk = chunk_bytes * 8 / bits;
  const Expr phase = row / rows_per_phase % (bytes / chunk_bytes);
  return {column / width, row, (column % width / chunk) ^ phase, column % chunk};
}

std::vector<Expr> swizzle_position(const Expr& row, const Expr& column, DType dtype, int bytes) {
  constexpr int kChunkBits = Swizzle::kChunkBytes * 8;
  if ((bytes != 32 && bytes != 64 && bytes != 128) || kChunkBits % dtype.bits() != 0) {
    throw CompileError(Location(), "there is no swizzle of {} bytes for {}", bytes, dtype);
  }
  const Expr x = ir::scalar::index(column, "a column");
  const std::vector<Expr> digits = Swizzle{bytes}.digits(ir::scalar::index(row, "a row"), x, dtype.bits());
  return {digits[0], digits[1], digits[2] * (kChunkBits / dtype.bits()) + digits[3]};
}

int widest_swizzle(int64_t columns, DType dtype) {
  for (const int bytes : {128, 64, 32}) {
    if (columns * dtype.bits() % (int64_t{bytes} * 8) == 0) return bytes;
  }
  return 0;
}

ir::IndexMap swizzled_map(const std::vector<Expr>& shape, DType dtype, int bytes, int padding) {
  ir::IndexMap map{.shape = shape};
  for (size_t axis = 0; axis < shape.size(); ++axis)
    map.outputs.emplace_back(map.inputs.emplace_back(ir::make_var("i")));
  if (bytes == 0 && padding == 0) return map;
  if (shape.size() < 2 || !as_int(shape.back()) || widest_swizzle(shape.back()->int_value, dtype) < bytes) {
    throw CompileError(Location(), "a swizzle of {} bytes needs rows that it divides, not {} of shape ({})", bytes,
                       dtype, join(shape));
  }
  const Expr column = map.outputs.back();
  const Expr row = map.outputs[shape.size() - 2];
  map.outputs.resize(shape.size() - 2);
  const std::vector<Expr> position =
      bytes == 0 ? std::vector{row * (shape.back() + padding) + column} : swizzle_position(row, column, dtype, bytes);
  map.outputs.insert(map.outputs.end(), position.begin(), position.end());
  return map;
}

}  // namespace tileweave::layout
