#pragma once

#include "ir/stmt.h"

/// The collective operations on tiles. Each is complete before the next statement starts.
namespace tileweave::ir {

/// `T.Parallel`: unordered iterations, spread over the active threads. Directly nested loops are already fused.
struct Parallel {
  static constexpr std::string_view kName = "parallel";
  static constexpr bool kCollective = true;
  std::vector<Var> vars;
  std::vector<Expr> extents;
  Block body;
  int vector_width = 0;  // The user's `coalesced_width`; a hint.

  void fields(Fields& f);
  void verify(const Location& at) const;
};

/// `T.copy` and `T.transpose`, converting as a cast does. The two regions have the same tile shape.
/// A copy with a local operand is not one of these: it is a loop that each thread runs.
struct Copy {
  static constexpr std::string_view kName = "copy";
  static constexpr bool kCollective = true;
  Region src, dst;
  bool allow_tma = true;
  int vector_width = 0;

  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

/// `T.fill` and `T.clear` of anything but a local buffer. `value` has the buffer's type.
struct Fill {
  static constexpr std::string_view kName = "fill";
  static constexpr bool kCollective = true;
  Region dst;
  Expr value;

  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

/// How a gemm's warps divide its result. It never changes the result.
enum class WarpPolicy : uint8_t { Square, FullRow, FullCol };

/// `T.gemm`: adds the product of `a` (M x K) and `b` (K x N) to `c` (M x N). Each region has two tile axes of constant
/// extent, in storage order: a transposed operand has them swapped. float32 operands are multiplied as TF32.
struct Gemm {
  static constexpr std::string_view kName = "gemm";
  static constexpr bool kCollective = true;
  Region a, b, c;
  bool transpose_a = false, transpose_b = false;
  Expr clear = bool_constant(false);  // Overwrite `c` instead.
  WarpPolicy policy = WarpPolicy::Square;
  enum class Completion : uint8_t {
    InOrder,        // Before the next statement, for all that the program can tell.
    AtWait,         // It is one group, and need not be complete until a `GemmWait` says so.
    AtWaitOnWgmma,  // The same, and it is an error if wgmma cannot do it.
  } completion = Completion::InOrder;
  /// If set, this is `T.gemm_sp`: `a` holds half of each row, and this says which half; see ir/sparse_gemm.h.
  /// Its first tile axis runs along M.
  Region metadata;
  /// If set, this is `T.mma_gemm_blockscaled`: each 16 elements of a row of A or a column of B have a factor.
  struct Scales {
    static constexpr int kGranularity = 16, kDepthOfWord = 4 * kGranularity, kLinesOfGroup = 32;
    Region a, b;  // Words of four UE4M3 factors, the first in the lowest byte.
    /// Line `r` has a row of words, in which position `k` of the tile takes word `(first + k) / 64`.
    Expr first;
    /// Instead, of `R` lines, it takes word `R (k / 64) + R / 32 (r % 32) + r / 32` of the region's row-major order.
    bool in_chunks = false;
  } scales;

  bool is_sparse() const { return static_cast<bool>(metadata); }
  bool is_scaled() const { return static_cast<bool>(scales.a); }
  int64_t m() const;
  int64_t n() const;
  int64_t k() const;  // The zeros of a sparse `a` included.

  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

enum class Combiner : uint8_t { Sum, Max, Min, MaxPropagatingNan, MinPropagatingNan, BitAnd, BitOr, BitXor };

std::string to_text(Combiner combiner);
Expr identity_of(Combiner combiner, DType type);
Expr combine(Combiner combiner, const Expr& a, const Expr& b);

/// Throws unless values of `type` can be folded by `combiner`. `operation` is the user's name for what folds them.
void verify_combiner(Combiner combiner, DType type, std::string_view operation, const Location& at);

/// `T.reduce_*`: folds axis `dim` of `src` into `dst`, in the type of `dst`. `dst` has the shape of `src` with that
/// axis removed or of extent 1. A reduction of local buffers is not one of these: it is a loop that each thread runs.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  static constexpr bool kCollective = true;
  Buffer src, dst;
  int dim = 0;
  Combiner combiner = Combiner::Sum;
  bool absolute = false;  // Fold magnitudes, starting from zero.
  bool clear = true;      // Otherwise the old `dst` counts once.

  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

/// Throws unless `dst` has the shape and the lanes that reducing axis `dim` of `src` gives.
void verify_reduced_shape(const Buffer& src, const Buffer& dst, int dim, const Location& at);

}  // namespace tileweave::ir
