#pragma once

#include <string>
#include <vector>

#include "ir/thread_ir.h"
#include "nvidia/codegen/assembler_faults.h"

namespace tileweave::codegen {

/// One statement of the emitted code.
struct EmittedStatement {
  Location at;
  std::vector<std::string> shared_buffers;  // The user's names for those that it touches.
};

struct EmittedAssertion {
  std::string message;
  Location at;
};

struct CudaSource {
  std::string text;                      // For people: no `#line` directives.
  std::vector<std::string> entry_names;  // One for each kernel.
  /// `text` with a `#line n` directive before each statement, where `n - 1` indexes `statements`.
  std::string annotated_text;
  std::vector<EmittedStatement> statements;
  std::vector<EmittedAssertion> assertions;  // A failed one writes its index plus one to the error record.
};

struct EmitOptions {
  int compute_capability = 90;  // Decides which conversions the hardware has.
  std::string line_file;        // The file name that `#line` directives carry.
  Disguise disguise = Disguise::None;
  /// What the authors call the kernels, in order. One with no name or an empty one is called after its function.
  std::vector<std::string> entry_names;
};

/// Header-free CUDA C++ for `kernels`, in the user's names, with just the parts of the prelude that they need.
CudaSource emit_cuda(const std::vector<ir::ThreadKernel>& kernels, const EmitOptions& options);

}  // namespace tileweave::codegen
