#pragma once

#include "nvidia/codegen/cuda_emitter.h"
#include "nvidia/codegen/extern_code.h"

namespace tileweave::codegen {

/// What the kernels of one module share.
struct Module {
  const EmitOptions& options;
  Prelude prelude{options.compute_capability, options.disguise};
  ExternCode extern_code;
  Names names;
  CudaSource source;  // Its two texts hold the kernels alone.
};

/// Appends the definition of `kernel`, under the name `entry`, to `module.source`.
void write_kernel(Module& module, const ir::ThreadKernel& kernel, const std::string& entry);

}  // namespace tileweave::codegen
