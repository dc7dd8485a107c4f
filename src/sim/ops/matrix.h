#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "sim/machine.h"

/// What `mma` and `wgmma` have in common: a warp computes 16 rows of a product.
///
/// Every input type but f64 fits a float, and so does the product of two inputs. Sums round to nearest; the hardware's
/// truncate, so results agree with it to a tolerance, and exactly where no sum is rounded.
namespace tileweave::sim {

inline constexpr int kMatrixRows = 16, kMaxMatrixColumns = 256, kMaxMatrixDepth = 64;

inline bool is_matrix_input(Type type) {
  return type.count == 1 &&
         (type.is_float() ? type.bits <= 16 || type.is(Scalar::TFloat32) : type.bits == 4 || type.bits == 8);
}

inline bool is_accumulator_for(Type result, Type input) {
  if (!input.is_float()) return result.is_signed() && result.bits == 32;
  return result.is(Scalar::Float32) || (result.is(Scalar::Float16) && result.count == 1);
}

struct MatrixProduct {
  int columns = 0;  // A multiple of 8.
  int depth = 0;    // Of what A holds. If it is sparse, B has twice as many rows.
  bool sparse = false;
  alignas(64) std::array<float, size_t{kMatrixRows} * kMaxMatrixDepth> a;        // Rows of `depth`.
  alignas(64) std::array<float, size_t{kMaxMatrixDepth} * kMaxMatrixColumns> b;  // Rows of `columns`.
  std::array<uint8_t, size_t{kMatrixRows} * kMaxMatrixDepth> b_rows;  // That each element of a sparse A meets.
};

/// How a sparse instruction reads its metadata.
struct Sparsity {
  uint32_t selector = 0;  // Which lanes of each four it takes that from.
  bool ordered = false;   // The positions in each group must ascend.
};

/// How many lanes of each four have the metadata for an A that holds `row_bytes` of each row.
inline uint32_t metadata_lanes(Type type, uint32_t row_bytes) { return row_bytes / (type.bits == 8 ? 8 : 16); }

/// Converts `count` packed elements of `type`; `count` is a multiple of 32.
void decode_elements(Type type, const uint8_t* packed, float* values, int count);

/// Fills `product.a` from the registers of an A fragment.
void read_a_fragment(const Warp& warp, Type type, std::span<const Operand> fragment, MatrixProduct& product);

/// Makes the product a sparse one. Fails on metadata for which the instruction is undefined.
void read_metadata(const Warp& warp, Type type, const Operand& metadata, Sparsity sparsity, MatrixProduct& product);

/// Writes `a * b + c` to the instruction's outputs, in the layout of accumulators of the instruction's type. `c` is of
/// that type too; if it is empty, it is zero.
void multiply_accumulate(Warp& warp, const Instruction& instruction, const MatrixProduct& product,
                         std::span<const Operand> c);

/// Fails unless all 32 lanes execute the instruction.
void require_whole_warp(const Warp& warp, Mask lanes);

}  // namespace tileweave::sim
