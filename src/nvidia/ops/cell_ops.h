#pragma once

#include <map>
#include "nvidia/ops/gemm_tiling.h"

/// Plain gemms on tcgen05, whose accumulators are fragments for all that their author can tell.
///
/// A *run* is a stretch of code in which only gemms touch such a fragment. They accumulate from zero in cells of tensor
/// memory, and the run ends with a `CellLoad` that brings their sum to the registers. So nothing is ever stored to an
/// accumulator's cells, and gemms depend on the user's threads only through their operands:
///
///     clear(c)                 for k: cell_gemm sums, a, b, clear = (k is the first)
///     for k: c += a @ b   ->   cell_load c, sums
///     store(c)                 store(c)
namespace tileweave::nvidia {

/// The cells that stand in for a fragment. Its token is as in ir/tensor_memory_ops.h.
struct Cells {
  ir::Buffer token;
  ir::Expr address;  // Set once they are allocated.

  explicit operator bool() const { return static_cast<bool>(token); }
  void fields(ir::Fields& f, std::string_view token_name, std::string_view address_name);
};

/// The threads copy the left operand of a gemm from their registers.
struct CellStore {
  static constexpr std::string_view kName = "cell_store";
  static constexpr bool kCollective = true;
  ir::Buffer fragment;
  Cells cells;
  GemmTiling tiling;

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

/// The first thread of the range starts a gemm, which a `CellWait` ends. One that the issuer starts ends with the
/// operations on its channels instead.
struct CellGemm {
  static constexpr std::string_view kName = "cell_gemm";
  static constexpr bool kCollective = true;
  ir::Region a, b;
  Cells a_cells;  // If set, they stand for `a`.
  Cells sums;
  DType a_type;
  bool transpose_a = false, transpose_b = false;
  ir::Expr clear;
  GemmTiling tiling;
  bool by_issuer = false;
  bool paired = false;  // It also does the next block's gemm, and `b` is this block's half of the columns.

  /// Those in shared memory.
  std::vector<ir::Region> shared_operands() const;

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

/// The threads wait for all the gemms that the first of them has started.
struct CellWait {
  static constexpr std::string_view kName = "cell_wait";
  static constexpr bool kCollective = true;
  std::vector<ir::Buffer> operands, tokens;  // Of those gemms.
  /// Set with the addresses: the mbarrier of these threads, and the variable that counts its phases.
  ir::Buffer barrier, parity;

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

/// The threads copy or add the sums to their registers, if `when` says that any gemm has run.
struct CellLoad {
  static constexpr std::string_view kName = "cell_load";
  static constexpr bool kCollective = true;
  ir::Buffer fragment;
  Cells cells;
  GemmTiling tiling;
  ir::Expr when;
  bool adds = false;

  void fields(ir::Fields& f);
  void effects(ir::Effects& e) const;
};

int64_t cells_of_operand_row(const GemmTiling& tiling);
/// The columns of tensor memory for a gemm's result, and for its A.
int columns_of_sums(const GemmTiling& tiling);
int columns_of_operand(const GemmTiling& tiling);
/// Those of each token in `body`, for one slot.
std::map<ir::Buffer, int> columns_of_tokens(const ir::Block& body);

}  // namespace tileweave::nvidia
