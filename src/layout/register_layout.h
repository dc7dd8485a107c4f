#pragma once

#include <optional>
#include <vector>

#include "ir/expr.h"
#include "layout/thread_range.h"

/// Who holds which element of a tile.
///
/// Write a thread's number within its range, and a register's number within its thread, as mixed-radix numerals. Each
/// digit steps along one axis of the tile. One warp's 16 x 8 accumulator is, from the least significant digit:
///
///     thread digits:    4 -> column x2,  8 -> row x1
///     register digits:  2 -> column x1,  2 -> row x8
///
/// so register 3 (digits 1, 1) of thread 6 (digits 2, 1) holds row 1 + 8 = 9, column 2 * 2 + 1 = 5.
///
/// Along each axis the digits, sorted by stride, themselves form a numeral, so every element has an owner. They may
/// count past the axis's end: those places are padding and hold nothing. A thread digit with no axis replicates.
/// Reducing the example over its columns turns the first thread digit into such a one, and drops a register digit.
///
/// Linear maps over bits would make conversions easier to derive, but cannot describe 96 threads or 80 columns.
namespace tileweave::layout {

struct Digit {
  static constexpr int kNoAxis = -1;

  int64_t extent = 1;
  int axis = kNoAxis;
  int64_t stride = 0;

  bool replicates() const { return axis == kNoAxis; }
  bool operator==(const Digit&) const = default;
};

/// Least significant first.
using Digits = std::vector<Digit>;

/// The same numeral in the fewest digits. Two numerals mean the same exactly when these are equal.
Digits merged(const Digits& digits);
/// The same numeral in digits of prime extent.
Digits split_into_primes(const Digits& digits);
/// The value of each digit of `number`.
std::vector<ir::Expr> digit_values(const Digits& digits, const ir::Expr& number);
/// Where digits with these values lead, in a tile with `rank` axes.
std::vector<ir::Expr> coordinates(const Digits& digits, const std::vector<ir::Expr>& values, size_t rank);

class RegisterLayout {
 public:
  /// One element in one thread.
  RegisterLayout() = default;
  RegisterLayout(std::vector<int64_t> shape, ThreadRange threads, const Digits& thread_digits,
                 const Digits& register_digits);

  /// The layout in which registers fill the gaps that `thread_digits` leave, if those fit into a numeral.
  static std::optional<RegisterLayout> completing(const std::vector<int64_t>& shape, ThreadRange threads,
                                                  const Digits& thread_digits);
  /// Every thread holds every element.
  static RegisterLayout replicated(const std::vector<int64_t>& shape, ThreadRange threads);

  const std::vector<int64_t>& shape() const { return shape_; }
  ThreadRange threads() const { return threads_; }
  const Digits& thread_digits() const { return thread_digits_; }
  const Digits& register_digits() const { return register_digits_; }
  /// The register digit along which a thread's elements can form vectors, if there is one.
  std::optional<Digit> vector_digit() const;

  int64_t registers() const;
  int64_t replicas() const;
  bool is_fully_replicated() const { return replicas() == threads_.count; }
  /// The same layout with its padding counted as elements.
  RegisterLayout with_padding() const;

  /// The element in register 0 of the thread whose index in the block is `thread`.
  std::vector<ir::Expr> thread_origin(const ir::Expr& thread) const;
  /// Holds in exactly one of the threads that hold the same elements.
  ir::Expr is_first_replica(const ir::Expr& thread) const;
  /// The register in which its owners keep the element at `indices`.
  ir::Expr register_of(const std::vector<ir::Expr>& indices) const;

  bool operator==(const RegisterLayout&) const = default;

 private:
  std::vector<int64_t> shape_;
  ThreadRange threads_{0, 1};
  Digits thread_digits_, register_digits_;
};

std::string to_text(const Digit& digit);
std::string to_text(const RegisterLayout& layout);

}  // namespace tileweave::layout
