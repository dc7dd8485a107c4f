#pragma once

#include <optional>
#include <vector>

#include "frontend/ops/access.h"
#include "ir/index_map.h"
#include "ir/matrix_ops.h"

/// Tensor-core instructions that the author writes out.
namespace tileweave::frontend {

/// Consecutive registers of each thread: of a local array, or of a fragment whose `layout` the author has fixed.
struct Registers {
  Expr address;  // Of an element of the array, or of the fragment's first.
  Expr offset;   // From there, in elements.
  std::optional<IndexMap> layout;
};

std::vector<Expr> read_registers(Builder& b, const Registers& from, int count);
void write_registers(Builder& b, const Registers& to, const std::vector<Expr>& values);

/// Adds the warp's product to `c`. Whatever the types of the arrays, the instruction takes their bits.
void warp_mma(Builder& builder, const MmaForm& form, const Registers& a, const Registers& b, const Registers& c,
              const std::optional<Registers>& metadata);

/// `count` matrices, whose rows start `offset` elements after the address `row` that each lane gives.
void load_matrices(Builder& b, const Expr& row, const Expr& offset, int count, bool transposes, const Registers& to);

}  // namespace tileweave::frontend
