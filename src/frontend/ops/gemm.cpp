#include "frontend/ops/gemm.h"

#include "frontend/ops/tiles.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

Region matrix(const Builder& builder, const Operand& operand) {
  if (operand.form != Operand::Form::Element) return as_matrix(operand);
  throw builder.error("`{}` is one element, but T.gemm needs a matrix", operand.region).help("write a slice");
}

/// With its rows along the first axis of the tile.
Region rows_first(const Builder& builder, const Operand& operand, bool transposed) {
  Region region = matrix(builder, operand);
  const std::vector<Expr> shape = region.tile_shape();
  if (shape.size() != 2 || !as_int(shape[0]) || !as_int(shape[1])) {
    throw builder.error("T.gemm_sp needs matrices of constant shape, but `{}` is ({})", region, join(region.extents));
  }
  if (transposed) std::swap(region.axes[0], region.axes[1]);
  return region;
}

}  // namespace

void gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options) {
  builder.emit(Gemm{matrix(builder, a), matrix(builder, b), matrix(builder, c), options.transpose_a,
                    options.transpose_b, scalar::condition(options.clear), options.policy, options.completion});
}

void sparse_gemm(Builder& builder, const Operand& a, const Operand& metadata, bool transpose_metadata, const Operand& b,
                 const Operand& c, const GemmOptions& options) {
  const Region values = rows_first(builder, a, options.transpose_a);
  const Region positions = rows_first(builder, metadata, transpose_metadata);
  const DType type = values.buffer->dtype;
  const DType word = positions.buffer->dtype;
  const std::vector<int64_t> kept = constants_of(values.tile_shape());
  const std::vector<int64_t> words = constants_of(positions.tile_shape());
  const int group = type.bits() == 32 ? 2 : 4;
  const int groups_per_word = word.bits() / 4;
  if (!word.is_int() || word.lanes != 1 || words[0] != kept[0] || words[1] * groups_per_word * group != kept[1] * 2) {
    throw builder.error("T.gemm_sp needs {} rows of {} integer bits to describe `{}`, but `{}` has {} rows of {} {}",
                        kept[0], kept[1] * 8 / group, values, positions, words[0], words[1], word);
  }

  const Buffer dense = builder.allocate(Scope::Shared, {kept[0], kept[1] * 2}, type, values.buffer->name + "_dense");
  builder.parallel(dense->shape, [&](const std::vector<Expr>& at) {
    const Expr number = at[1] / group;
    const Expr bits = cast(kUInt64, load(positions.buffer, positions.indices({at[0], number / groups_per_word})));
    const Expr nibble = builder.let("nibble", cast(kInt32, binary(Op::ShiftRight, bits, number % groups_per_word * 4)));
    // Positions count quarters of a group, so a 32-bit element takes two of them.
    const Expr position = at[1] % group * (4 / group);
    Expr value = scalar::convert(type, 0);
    for (int slot = 0; slot < group / 2; ++slot) {
      const Expr here = equals(binary(Op::BitAnd, binary(Op::ShiftRight, nibble, slot * 2), 3), position);
      value = select(here, load(values.buffer, values.indices({at[0], number * (group / 2) + slot})), value);
    }
    builder.emit(Store{dense, at, value});
  });
  gemm(builder, dense, b, c, {false, options.transpose_b, options.clear, options.policy});
}

void dot4(Builder& builder, const Operand& a, const Operand& b, const Operand& c) {
  const auto byte = [&](const Operand& operand, int offset) {
    const Buffer& buffer = operand.buffer();
    if ((buffer->dtype != kInt8 && buffer->dtype != kUInt8) || buffer->shape.empty()) {
      throw builder.error("T.dp4a multiplies 8-bit integers, but `{}` is {}", buffer->name, buffer->dtype);
    }
    std::vector<Expr> indices = operand.region.origin;
    indices.back() = indices.back() + offset;
    return cast(kInt32, load(buffer, indices));
  };
  const Expr total = load(c.buffer(), c.region.origin);
  Expr sum = total;
  for (int offset = 0; offset < 4; ++offset) sum = scalar::apply(Op::Add, sum, byte(a, offset) * byte(b, offset));
  store(builder, total, sum);
}

}  // namespace tileweave::frontend
