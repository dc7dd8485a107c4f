#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ir/stmt.h"

namespace tileweave::ir {

/// `T.use_swizzle`: consecutive blocks walk panels of `panel` rows (or columns) of the grid.
struct BlockOrder {
  int panel = 0;  // 0 keeps the hardware's order.
  bool by_column = false;
};

/// The registers that the author wants for each thread if the compiler adds a producer warpgroup; 0 for no hint.
struct RegisterHints {
  int producer = 0, consumer = 0;
  bool rebalance = true;  // Otherwise every thread keeps what it is launched with.
};

struct BufferValue {
  Buffer buffer;
  Expr value;
};

/// One `T.Kernel`. Every thread of every block runs `body`.
struct Kernel {
  Location at;
  std::array<Expr, 3> grid{1, 1, 1};  // Of parameters and dynamic sizes.
  std::array<int, 3> threads{128, 1, 1};
  std::array<Var, 3> block_index, thread_index;  // Always set; int32.
  Block body;
  std::optional<std::array<int, 3>> cluster;  // The blocks of one cluster along each axis.

  BlockOrder block_order;
  int min_blocks_per_sm = 0;
  RegisterHints register_hints;
  std::vector<std::string> prelude;        // The user's pieces of CUDA text.
  std::vector<BufferValue> safe_values;    // What a load beyond a tensor's edge gives, if not zero.
  std::vector<BufferValue> l2_hit_ratios;  // float32 constants.
  std::vector<Buffer> may_alias;           // Tensors that may overlap others.
  std::string name;                        // Of the device function; empty if the author gives none.

  int thread_count() const { return threads[0] * threads[1] * threads[2]; }
  /// The thread's number in its block, x fastest.
  Expr flat_thread_index() const {
    Expr index = 0;
    for (int axis = 2; axis >= 0; --axis) {
      if (axis == 0 || threads[axis] > 1) index = index * threads[axis] + thread_index[axis];
    }
    return index;
  }
};

/// A tensor, or else a scalar or (with handle type) an untyped pointer.
struct Parameter {
  Buffer tensor;
  Var scalar;

  const std::string& name() const { return tensor ? tensor->name : scalar->name; }
};

/// A condition on launch-time values, from an `assert` or `T.assume` outside any kernel.
struct Requirement {
  Expr condition;
  std::string message;
  Location at;
};

/// A `PrimFunc`. A variable in its shapes or strides that is no parameter is a dynamic size, which is never negative.
struct Function {
  std::string name;
  Location at;
  std::vector<Parameter> parameters;
  std::vector<Buffer> scratch;  // `T.alloc_global`.
  std::vector<Requirement> requirements;
  std::vector<Kernel> kernels;    // Launched in order.
  int ranks = 0;                  // If positive, `T.Kernel(device=)`: the heap must have this many.
  std::vector<Buffer> multicast;  // The parameters that stand for all ranks' copies.
};

}  // namespace tileweave::ir
