#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/stmt.h"

/// Tensor-core instructions that the author writes out. They take and give whole registers as values, so the loads and
/// stores around them are ordinary ones.
namespace tileweave::ir {

/// Which `mma.sync` or `mma.sp`: it adds the product of an `m` x `k` A and a `k` x `n` B to C.
struct MmaForm {
  int m = 16, n = 8, k = 16;  // `k` counts the zeros of a sparse A.
  DType a, b, c;
  bool sparse = false;
  int selector = 0;  // Which lanes of each four give the metadata.
  bool saturates = false;

  /// The types of the registers, and how many of them each lane gives.
  DType operand_word() const { return a == kFloat64 ? kFloat64 : kUInt32; }
  DType result_word() const { return c == kFloat32 || c == kFloat64 ? c : kUInt32; }
  int a_words() const;
  int b_words() const;
  int c_words() const;

  void fields(Fields& f);
  /// Throws unless there is such an instruction.
  void verify(const Location& at) const;
};

/// `T.ptx_mma` and `T.ptx_mma_sp`, which all lanes of a warp run together.
struct WarpMma {
  static constexpr std::string_view kName = "warp_mma";
  MmaForm form;
  std::vector<Expr> a, b, c;
  Expr metadata;  // If it is sparse.
  std::vector<Var> results;

  void fields(Fields& f);
  static void effects(Effects& e) { e.opaque = true; }
  void verify(const Location& at) const;
};

/// `T.ptx_ldmatrix`: each eight lanes name the rows of a matrix, each the 16 bytes from an element of shared memory.
/// Every lane gets one word of each matrix.
struct LoadMatrices {
  static constexpr std::string_view kName = "load_matrices";
  static constexpr int kRowBytes = 16;
  Region row;  // Its first element.
  bool transposes = false;
  std::vector<Var> results;

  void fields(Fields& f);
  void effects(Effects& e) const;
  void verify(const Location& at) const;
};

/// One digit of a thread's or a register's number, as in layout/register_layout.h.
struct PlaceDigit {
  int64_t extent = 1;
  int axis = -1;  // Negative if it numbers copies.
  int64_t stride = 0;

  void fields(Fields& f);
};

/// Each thread copies between all of the local array `values` and its registers of `fragment`, from number `first` on.
/// Which elements those are is the author's choice, which the digits record.
struct RegisterMove {
  static constexpr std::string_view kName = "register_move";
  static constexpr bool kCollective = true;
  Buffer fragment, values;
  Expr first;
  bool to_fragment = false;
  std::vector<PlaceDigit> thread_digits, register_digits;

  void fields(Fields& f);
  void effects(Effects& e) const;
};

/// wgmma's fence, the end of a group of them, or a wait until at most `pending` groups are under way.
struct WarpgroupOp {
  static constexpr std::string_view kName = "warpgroup";
  enum class Kind : uint8_t { Fence, Commit, Wait };
  Kind kind = Kind::Fence;
  int pending = 0;

  void fields(Fields& f);
  static void effects(Effects& e) { e.opaque = true; }
};

}  // namespace tileweave::ir
