#pragma once

#include "ir/matrix_ops.h"
#include "ir/tile_ops.h"

/// Tensor memory: storage of a block's own, in which tensor cores accumulate while the threads do other work.
///
/// As the author writes it, a tile of it is a fragment that a `TensorMemoryInit` declares, and that only copies and
/// gemms use. Once it is placed, statements name its cells by address. Each tile then leaves a *token*: a shared
/// element that holds nothing, but stands for the tile in effects, so that barriers are placed as for shared memory.
namespace tileweave::ir {

inline constexpr int kTensorMemoryLanes = 128, kTensorMemoryColumns = 512, kTensorMemoryCellBytes = 4;
/// From the address of a cell to that of the same column in the next lane.
inline constexpr int kTensorMemoryLaneStride = 1 << 16;
/// Block scales go to tensor memory in chunks of this many words, one for each row, which take this many columns.
inline constexpr int kFactorChunkWords = 128, kFactorChunkColumns = 4;

/// Puts `tile` in tensor memory. Its last two axes are a matrix, which the others repeat along the columns.
struct TensorMemoryInit {
  static constexpr std::string_view kName = "tensor_memory_init";
  Buffer tile;

  void fields(Fields& f) { f.buffer("tile", tile); }
};

/// A `T.Layout` of `tile` and its views, for the whole kernel. An index still means the same element. Of several for
/// one tile, the last counts.
struct TensorMemoryLayout {
  static constexpr std::string_view kName = "tensor_memory_layout";
  static constexpr int kLaneAxis = 0, kByteAxis = 1;
  Buffer tile;
  /// Of a byte's number in row-major order. Each steps across the lanes, or along the bytes of a lane.
  std::vector<PlaceDigit> digits;

  void fields(Fields& f);
};

/// The kernel does not use `tile` again. The allocation ends once that is so of all its tiles.
struct TensorMemoryEnd {
  static constexpr std::string_view kName = "tensor_memory_end";
  Buffer tile;

  void fields(Fields& f) { f.buffer("tile", tile); }
};

/// Which byte of a row's word scales position `k` of a product: `(first + k) / granularity % 4`.
struct FactorSteps {
  Expr first;
  int a_granularity = 0, b_granularity = 0;

  void fields(Fields& f);
};

/// Starts a gemm into tensor memory. It is complete once a later `GemmCommit` of the same thread has arrived.
struct AsyncGemm {
  static constexpr std::string_view kName = "async_gemm";
  static constexpr bool kCollective = true;
  Gemm gemm;
  bool paired = false;          // It also does the next block's gemm, and each of the two holds half of B's columns.
  Region a_factors, b_factors;  // Optional: block scales.
  FactorSteps steps;
  bool is_awaited = false;  // It needs no commit: the active threads wait for it, in both blocks of a pair.

  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

/// Starts copying chunks of block scales from shared to tensor memory, ahead of the same thread's later gemms.
struct FactorCopy {
  static constexpr std::string_view kName = "factor_copy";
  static constexpr bool kCollective = true;
  Region src;
  Region dst;    // The token, once it is placed.
  Expr address;  // Until then, the first column within `dst`.
  bool paired = false;

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// The first active thread, or that of each warp, arrives once when all the gemms that it has started are complete.
struct GemmCommit {
  static constexpr std::string_view kName = "gemm_commit";
  static constexpr bool kCollective = true;
  Region barrier;
  bool paired = false;  // It arrives in both blocks.
  bool each_warp = false;

  void fields(Fields& f);
  static void effects(Effects& e) { e.synchronizes = true; }
};

/// Orders the thread's use of tensor memory before a barrier, or after one.
struct TensorMemoryFence {
  static constexpr std::string_view kName = "tensor_memory_fence";
  bool after = false;

  void fields(Fields& f) { f.data("after", after); }
  static void effects(Effects& e) { e.synchronizes = true; }
};

/// The block takes `columns` columns and stores their address in `slot`, or gives back those at `address`.
struct TensorMemoryAllocation {
  static constexpr std::string_view kName = "tensor_memory_allocation";
  static constexpr bool kCollective = true;
  Buffer slot;
  Expr address;  // Set to give them back.
  int columns = 0;
  bool paired = false;
  /// The barriers on which the TMA loads of both blocks complete in the first.
  std::vector<Buffer> common_barriers;

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// Each thread copies between the local array `values` and some runs of `cells` cells of its lane.
struct TensorMemoryMove {
  static constexpr std::string_view kName = "tensor_memory_move";
  static constexpr bool kCollective = true;
  Buffer values, token;
  Expr address;  // Of the warp's first cell.
  bool stores = false;
  int cells = 0;
  std::vector<int> starts;  // The first column of each run, counted from the address.
  bool packs = false;       // Each 16-bit value has a cell to itself, and `cells` counts pairs of them.
  bool halves = false;      // A warp has 16 lanes, and its second 16 threads take the run after that of the first.

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// An `AsyncGemm` that has been placed. Operands in tensor memory are their tokens, and have an address.
struct TensorMemoryGemm {
  static constexpr std::string_view kName = "tensor_memory_gemm";
  static constexpr bool kCollective = true;
  Region a, b, c;
  Expr a_address, c_address;
  int a_stride = 0, c_stride = 0;  // The columns from one `step_m` rows to the next.
  DType a_type;
  bool half_result = false;
  bool transpose_a = false, transpose_b = false;
  int m = 0, n = 0, k = 0, step_m = 0, step_n = 0;
  Expr clear;
  bool paired = false;
  bool is_awaited = false;  // All the active threads wait for it at once.
  std::vector<Buffer> factor_tokens;
  std::vector<Expr> factor_addresses;  // Of A's and B's, if any.
  FactorSteps steps;
  int folds = 1;  // The columns of a step are divided among this many groups of lanes.

  void fields(Fields& f);
  void effects(Effects& e) const;
};

}  // namespace tileweave::ir
