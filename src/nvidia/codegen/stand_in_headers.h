#pragma once

#include <vector>

namespace tileweave::codegen {

/// Parallel lists, as NVRTC takes them.
struct Headers {
  std::vector<const char*> names, texts;
};

/// NVRTC has none of the C library's headers. These give extern code the little of them that means something on a GPU.
const Headers& stand_in_headers();

}  // namespace tileweave::codegen
