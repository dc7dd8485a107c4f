#pragma once

#include <cstdint>
#include <string_view>

/// Machine code that ptxas is known to get wrong.
///
/// From CUDA 12.6 on, it may fuse a signed `max(..., 0)` and a comparison of its operands into one `VIMNMX.RELU` with a
/// predicate result. That predicate is not the comparison: `max(0, min(k, x)) == k` comes out wrong. Which programs are
/// hit changes with each version, so the compiler looks at the cubin rather than at the program.
namespace tileweave::codegen {

/// Which int32 operations are written so that neither NVRTC nor ptxas recognises them. Each includes those before it.
enum class Disguise : uint8_t {
  None,
  Maxima,
  Comparisons,  // From which NVRTC would make a maximum again.
};

/// Whether the code in `cubin`, for a GPU of this capability, has that instruction.
bool has_faulty_instruction(std::string_view cubin, int compute_capability);

}  // namespace tileweave::codegen
