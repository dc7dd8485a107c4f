#pragma once

#include <string>

#include "nvidia/codegen/nvrtc.h"

namespace tileweave::codegen {

/// The functions of support/shmem_library.h on top of NVSHMEM, as a relocatable cubin.
///
/// Most of NVSHMEM's device side is in its headers, which take seconds to compile. So this is compiled once, and
/// kernels stay free of them. It still has to be linked with NVSHMEM's device library.
std::string compile_nvshmem_bridge(const std::string& arch, const std::string& include_folder);

/// The request with those functions and all of NVSHMEM inlined into it, so that nothing is linked or called.
NvrtcRequest with_nvshmem_inlined(NvrtcRequest request, const std::string& include_folder);

}  // namespace tileweave::codegen
