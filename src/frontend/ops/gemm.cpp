#include "frontend/ops/gemm.h"

#include <algorithm>

#include "frontend/ops/tiles.h"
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

}  // namespace

void gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options) {
  builder.emit(gemm_of(builder, a, b, c, options));
}

void sparse_gemm(Builder& builder, const Operand& a, const Operand& metadata, bool transpose_metadata, const Operand& b,
                 const Operand& c, const GemmOptions& options) {
  Gemm sparse = gemm_of(builder, a, b, c, options);
  sparse.metadata = matrix(builder, metadata);
  if (transpose_metadata) std::ranges::reverse(sparse.metadata.axes);
  builder.emit(std::move(sparse));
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
