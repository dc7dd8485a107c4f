#pragma once

#include "analysis/compilation_unit.h"
#include "ir/thread_ir.h"
#include "ir/unfold.h"
#include "nvidia/lower/timeline.h"
#include "target/target.h"

namespace tileweave::lower {

/// A TMA descriptor that a kernel takes as an argument.
struct TensorMap {
  ir::Var var;
  ir::Buffer tensor;
  DType dtype;               // Of the tile in shared memory.
  std::vector<int64_t> box;  // For each axis of the tensor.
  int swizzle_bytes = 0;
  std::optional<ir::FixedWindow> window;  // For im2col mode, in which the box is (1, 1, pixels, channels).
};

struct LoweredKernel {
  ir::ThreadKernel kernel;  // Without its name and its scalar arguments.
  std::vector<TensorMap> tensor_maps;
  std::vector<ir::Buffer> tensors;  // The function's own buffer for each of `kernel.tensors`.
  ir::Var grid_barrier;             // Optional: the address of a counter that is zero at launch.
  bool starts_early = false;        // It waits for its predecessor itself.
  ir::Expr more_shared_bytes;       // Optional: what its buffers of run-time size take.
  int64_t shared_limit = 0;         // Of all its buffers together.
};

/// The functions that the code will find defined when it runs.
struct Libraries {
  bool shmem = false;       // Without it, the SHMEM family takes all ranks to be mapped.
  bool simulator = false;   // It takes the calls of shared_checks.h and simulator_checks.h.
  bool nan_checks = false;  // And those of nan_checks.h.
};

/// Turns a kernel that has been through all passes into thread IR. Adds what its vector accesses assume to
/// `unit.alignment`. A `recorder` instruments it.
LoweredKernel lower_kernel(analysis::CompilationUnit& unit, const target::Target& target, Libraries libraries,
                           TimelineRecorder* recorder = nullptr);

}  // namespace tileweave::lower
