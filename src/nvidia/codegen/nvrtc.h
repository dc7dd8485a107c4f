#pragma once

#include <string>
#include <vector>

namespace tileweave::codegen {

struct NvrtcRequest {
  std::string source;
  std::string arch;      // Such as "sm_90a".
  bool assemble = true;  // Without it only PTX comes back, a third sooner.
  bool fast_math = false;
  std::vector<std::string> flags;  // The user's, in nvcc's spelling.
  bool relocatable = false;        // The cubin is to be linked.
  bool keeps_folders = false;      // In the names of files; see local_paths.h.
};

struct NvrtcResult {
  std::string ptx, cubin;
  std::string log;  // With ptxas's account of registers, spills and serialised wgmma.
};

/// Compiles CUDA text in this process; may run on many threads at once. Throws `CompileError` with the log on failure.
/// The code names no folder of this machine.
NvrtcResult compile_cuda(const NvrtcRequest& request);

/// Folders to try, before the system's, for NVRTC and for the vendor headers that extern code includes.
void set_cuda_search_paths(std::vector<std::string> library_folders, std::vector<std::string> include_folders);

/// Identifies the NVRTC in use, for cache keys.
std::string nvrtc_identity();

}  // namespace tileweave::codegen
