#pragma once

#include <string>
#include <vector>

namespace tileweave::codegen {

/// Device code that a kernel calls.
struct DeviceLibraries {
  std::vector<std::string> cubins;    // Relocatable ones.
  std::vector<std::string> archives;  // The paths of static libraries.
};

/// Links a relocatable cubin in this process, with the nvJitLink that goes with NVRTC, which it opens at first use.
/// Throws `std::runtime_error` if there is none, and with its log if it fails.
std::string link_cubin(const std::string& cubin, const DeviceLibraries& libraries, const std::string& arch);

}  // namespace tileweave::codegen
