#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tileweave::ffi {

/// The ELF segments of type `type` of the shared library that this code is linked into, as they lie in memory.
std::vector<std::string_view> own_segments(uint32_t type);

}  // namespace tileweave::ffi
