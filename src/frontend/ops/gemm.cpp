#include "frontend/ops/gemm.h"

#include <algorithm>

#include "frontend/ops/tiles.h"
#include "ir/control.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

Region matrix(const Builder& builder, const Operand& operand) {
  if (operand.form != Operand::Form::Element) return as_matrix(operand);
  throw builder.error("`{}` is one element, but T.gemm needs a matrix", operand.region).help("write a slice");
}

Gemm gemm_of(const Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options) {
  return {matrix(builder, a),  matrix(builder, b),  matrix(builder, c),
          options.transpose_a, options.transpose_b, scalar::condition(options.clear),
          options.policy,      options.completion};
}

Expr or_else(const Expr& value, const Expr& otherwise) {
  return select(scalar::call(MathFunction::IsFinite, {value}), value, otherwise);
}

/// Two tiles of TF32 values whose sum is `whole`, to within the last bit or two.
std::pair<Region, Region> split(Builder& builder, const Region& whole) {
  const Buffer& buffer = whole.buffer;
  const Buffer high = builder.allocate(buffer->scope, whole.tile_shape(), kFloat32, buffer->name + "_high");
  const Buffer low = builder.allocate(buffer->scope, whole.tile_shape(), kFloat32, buffer->name + "_low");
  const auto rounded = [](const Expr& value) { return cast(kFloat32, cast(DType{Scalar::TFloat32}, value)); };
  builder.parallel(whole.tile_shape(), [&](const std::vector<Expr>& at) {
    const Expr value = builder.let("value", cast(kFloat32, load(buffer, whole.indices(at))));
    // The largest numbers would round to infinity, so they lose their low bits instead.
    const Expr truncated = reinterpret(kFloat32, binary(Op::BitAnd, reinterpret(kInt32, value), ~0x1FFF));
    const Expr most = builder.let("most", or_else(builder.let("nearest", rounded(value)), truncated));
    builder.emit(Store{high, at, select(scalar::call(MathFunction::IsNan, {value}), rounded(value), most)});
    builder.emit(Store{low, at, rounded(value - most)});
  });
  return {Region::whole(high), Region::whole(low)};
}

}  // namespace

void gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options) {
  builder.emit(gemm_of(builder, a, b, c, options));
}

void float32_gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options) {
  const Gemm whole = gemm_of(builder, a, b, c, options);
  whole.verify(builder.location());
  if (whole.a.buffer->dtype.bits() != 32 || whole.c.buffer->dtype != kFloat32) {
    throw builder.error("precision=\"float32\" multiplies float32 into float32, not {} into {}", whole.a.buffer->dtype,
                        whole.c.buffer->dtype);
  }
  const Expr clear = builder.sample(whole.clear);
  const auto [a_high, a_low] = split(builder, whole.a);
  const auto [b_high, b_low] = split(builder, whole.b);
  // Tensor cores round their sums toward zero, so those are kept short, and added to the result outside them.
  const std::vector<Expr> shape = whole.c.tile_shape();
  const Buffer sum = builder.allocate(Scope::Fragment, shape, kFloat32, whole.c.buffer->name + "_step");
  const auto add_product = [&](const Region& left, const Region& right, bool is_first) {
    builder.emit(Gemm{left, right, Region::whole(sum), whole.transpose_a, whole.transpose_b, bool_constant(is_first),
                      whole.policy});
  };
  add_product(a_low, b_high, true);
  add_product(a_high, b_low, false);
  // An infinity times a low part of zero is no reason for a NaN.
  builder.parallel(shape, [&](const std::vector<Expr>& at) {
    builder.emit(Store{sum, at, or_else(load(sum, at), constant(kFloat32, 0))});
  });
  add_product(a_high, b_high, false);
  builder.parallel(shape, [&](const std::vector<Expr>& at) {
    const std::vector<Expr> indices = whole.c.indices(at);
    builder.emit(
        Store{whole.c.buffer, indices, select(clear, load(sum, at), load(whole.c.buffer, indices) + load(sum, at))});
  });
}

void sparse_gemm(Builder& builder, const Operand& a, const Operand& metadata, bool transpose_metadata, const Operand& b,
                 const Operand& c, const GemmOptions& options) {
  Gemm sparse = gemm_of(builder, a, b, c, options);
  sparse.metadata = matrix(builder, metadata);
  if (transpose_metadata) std::ranges::reverse(sparse.metadata.axes);
  builder.emit(std::move(sparse));
}

void scaled_gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options,
                 const BlockScales& scales, bool in_chunks) {
  for (const int granularity : {scales.a_granularity, scales.b_granularity}) {
    if (granularity == Gemm::Scales::kGranularity) continue;
    throw builder.error("a block scale of a gemm into a fragment covers {} elements, not {}",
                        Gemm::Scales::kGranularity, granularity);
  }
  Gemm scaled = gemm_of(builder, a, b, c, options);
  scaled.scales = {matrix(builder, scales.a), matrix(builder, scales.b),
                   builder.sample(cast(kInt32, scalar::index(scales.first, "k_start"))), in_chunks};
  builder.emit(std::move(scaled));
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
