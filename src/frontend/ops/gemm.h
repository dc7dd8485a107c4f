#pragma once

#include "frontend/ops/access.h"
#include "ir/tile_ops.h"

/// Matrix products.
namespace tileweave::frontend {

struct GemmOptions {
  bool transpose_a = false, transpose_b = false;
  Expr clear = bool_constant(false);
  WarpPolicy policy = WarpPolicy::Square;
  Gemm::Completion completion = Gemm::Completion::InOrder;
};

/// The words of factors for the rows of A and the columns of B, and where along K the tile starts.
struct BlockScales {
  Operand a, b;
  Expr first;
  int a_granularity = 0, b_granularity = 0;
};

/// `c += a @ b`. Axes of extent 1 around an operand's matrix do not count.
void gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options = {});

/// The same for float32 operands, with float32's precision. Each is split into two TF32 parts, so it takes three gemms.
void float32_gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options);

/// The same for an `a` that keeps two of every four elements along K (one of two, if they have 32 bits).
/// ir/sparse_gemm.h describes `metadata`.
void sparse_gemm(Builder& builder, const Operand& a, const Operand& metadata, bool transpose_metadata, const Operand& b,
                 const Operand& c, const GemmOptions& options = {});

/// The same for 4-bit floats with the block scales that `Gemm::Scales` describes.
void scaled_gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options,
                 const BlockScales& scales, bool in_chunks);

/// Adds to the int32 element `c` the dot product of the four bytes that start at `a` and at `b`.
void dot4(Builder& builder, const Operand& a, const Operand& b, const Operand& c);

}  // namespace tileweave::frontend
