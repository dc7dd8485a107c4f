#pragma once

#include <stdexcept>
#include <variant>
#include <vector>

#include "ir/function.h"

/// What a program means, for tests to compare compiled kernels with. It shares only the IR and the number formats with
/// the compiler, and is written to be plainly right rather than fast.
///
/// Blocks run one after another, except that those of a cluster wait for each other at its collectives. Within a block,
/// all active threads finish one statement before any starts the next, and the arms of a branch run in source order. So
/// barriers are not needed, but one arm cannot wait for a later one. A sum of floats is taken in index order; a gemm is
/// rounded once; fresh memory holds ones in every bit.
namespace tileweave::eval {

/// An array in host memory. One of 4-bit elements is described in those elements.
struct Tensor {
  void* data = nullptr;
  std::vector<int64_t> shape, strides;
};

using Argument = std::variant<int64_t, double, Tensor>;

/// The run has no meaning, as when an on-chip index is out of range or an assertion fails, or it needs extern code.
class EvaluationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Runs `function`, with one argument for each parameter, outputs included. Nothing is printed.
void evaluate(const ir::Function& function, const std::vector<Argument>& arguments);
/// The same on several ranks, each with its own arguments. All finish one launch before any starts the next.
void evaluate_on_ranks(const ir::Function& function, const std::vector<std::vector<Argument>>& arguments);

}  // namespace tileweave::eval
