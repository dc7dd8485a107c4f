#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

/// Machine code that ptxas is known to get wrong. Which programs are hit changes with each version, so the compiler
/// looks at what came out rather than at the program, and compiles again more cautiously if it finds a fault.
namespace tileweave::codegen {

enum class AssemblerFault : uint8_t {
  /// From CUDA 12.6 on, a signed `max(..., 0)` and a comparison of its operands may become one `VIMNMX.RELU` with a
  /// predicate result. That predicate is not the comparison: `max(0, min(k, x)) == k` comes out wrong.
  FusedClamp,
  /// From 12.6 to 13.3, `max(max(-x, y), z)` may become one `VIMNMX3` of `x`, `y` and `z`, and so may minima. The
  /// machine code keeps no trace of that, so the chain is looked for in the PTX.
  DroppedNegation,
  /// From 12.8 on, a 16-bit value that is spilled from the upper half of a register may be taken from the lower.
  WrongHalfSpilled,
};

/// Which signed operations of up to 32 bits are written so that neither NVRTC nor ptxas recognises them. Each includes
/// those before it.
enum class Disguise : uint8_t {
  None,
  Extrema,
  Comparisons,  // From which NVRTC would make a minimum or maximum again.
  Elements,     // Also the origin of each element that is loaded, or taken from a vector; see `may_confuse_words`.
};

/// What may be wrong with `cubin`, which was made from `ptx` for a GPU of this capability.
std::optional<AssemblerFault> find_assembler_fault(std::string_view ptx, std::string_view cubin, int compute_capability,
                                                   bool is_optimized);

/// From sm_100 on, NVRTC 13.2 takes all the words of one vector load for the same word when it looks for byte swaps. So
/// bytes 1, 4, 7 and 10 of a vector come out as 1, 0, 3 and 2. This says whether `ptx` has a swap, rightly or not.
bool may_confuse_words(std::string_view ptx, int compute_capability);

}  // namespace tileweave::codegen
