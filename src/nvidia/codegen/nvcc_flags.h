#pragma once

#include <string>
#include <vector>

namespace tileweave::codegen {

/// NVRTC's options for `flags` in nvcc's spelling. A flag and its value may be one item or two, and one item may hold
/// several flags. Those that only ask for what NVRTC always does give nothing. Throws `CompileError` for any other
/// that NVRTC lacks.
std::vector<std::string> translate_nvcc_flags(const std::vector<std::string>& flags);

}  // namespace tileweave::codegen
