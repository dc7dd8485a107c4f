#pragma once

#include "ir/tile_ops.h"

/// What the metadata of a sparse `Gemm` means.
///
/// Each row of A falls into groups along K, of which half is kept. A row of metadata has four bits for each group, from
/// the low end of each word up: two numbers, which say in which quarters of the group the kept elements lie. A 32-bit
/// element takes two quarters. So 0b1101 stands for [0, x, 0, y], and 0b1110 for the float32 group [0, x].
///
/// The first number is less than the second, except that a group of zeros may also have four zero bits, which is what
/// loading past the edge of both tensors gives.
namespace tileweave::ir {

inline constexpr int kBitsPerSparseGroup = 4;

/// The elements in a group, zeros included.
inline int sparse_group(DType type) { return type.bits() == 32 ? 2 : 4; }

/// A loop that writes out the sparse A, zeros and all, into the M x K buffer `dense`, and then a dense gemm on that.
Block densified(const Gemm& gemm, const Buffer& dense, const Location& at);

}  // namespace tileweave::ir
