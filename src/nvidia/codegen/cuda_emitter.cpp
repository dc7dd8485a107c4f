#include "nvidia/codegen/cuda_emitter.h"

#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/codegen/kernel_writer.h"

namespace tileweave::codegen {

CudaSource emit_cuda(const std::vector<ir::ThreadKernel>& kernels, const EmitOptions& options) {
  Module module{.options = options};
  for (const ir::ThreadKernel& kernel : kernels) {
    for (const std::string& source : kernel.prelude) module.extern_code.add_source(source);
    ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
      if (const auto* call = stmt.as<ir::ExternCall>()) module.names.avoid(call->callee);
    });
  }
  module.extern_code.protect_macros(module.names);

  CudaSource& source = module.source;
  for (const ir::ThreadKernel& kernel : kernels) {
    const size_t index = source.entry_names.size();
    const bool is_named = index < options.entry_names.size() && !options.entry_names[index].empty();
    // The suffix keeps it apart from the functions of the CUDA library.
    source.entry_names.push_back(module.names.claim(is_named ? options.entry_names[index] : kernel.name + "_kernel"));
    if (!source.text.empty()) source.text += '\n';
    write_kernel(module, kernel, source.entry_names.back());
  }

  // All functions but the kernels come before the first `#line`. Ours come first, out of reach of the users' macros.
  const std::string ahead = module.prelude.text() + module.extern_code.text();
  source.text.insert(0, ahead);
  source.annotated_text.insert(0, ahead);
  return std::move(source);
}

}  // namespace tileweave::codegen
