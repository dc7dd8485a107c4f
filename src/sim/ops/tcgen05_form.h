#pragma once

#include <optional>

#include "sim/machine.h"
#include "sim/ops/small_floats.h"

/// What a `tcgen05.mma` computes. That is partly in its modifiers, and partly in its instruction descriptor, which is
/// a run-time value that no assembler checks.
namespace tileweave::sim {

enum class ProductKind : uint8_t { F16, Tf32, F8F6F4, I8, MxF8F6F4, MxF4, MxF4NvF4 };

struct ProductModifiers {
  ProductKind kind;
  bool weight_stationary;
  bool a_in_tensor_memory;
  bool blocks_of_16;  // A factor covers 16 elements, and not 32.

  bool is_scaled() const { return kind >= ProductKind::MxF8F6F4; }
};

struct ProductOperand {
  Type type;                        // Unless it is `small`.
  std::optional<SmallFloat> small;  // Fewer than 8 bits.
  bool transposed = false;          // M or N is its contiguous axis.
  uint32_t first_factor = 0;        // The byte of a cell at which its factors start.
};

struct ProductForm {
  uint32_t rows = 0;  // Of one block.
  uint32_t columns = 0, depth = 0;
  ProductOperand a, b;
  Type result;
  bool negates = false, saturates = false;
  uint32_t factors = 0;  // Of each row; 0 without block scales.
  bool factors_are_powers = false;
  /// With fewer than 128 rows, the columns may be cut into this many parts, which lie on lanes of their own.
  /// Otherwise the rows take 16 lanes of each 32.
  uint32_t folds = 1;
};

/// Fails on a descriptor that the hardware does not define.
ProductForm product_form(const Warp& warp, int lane, ProductModifiers modifiers, uint32_t descriptor);

}  // namespace tileweave::sim
