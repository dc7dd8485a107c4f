#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/location.h"

namespace tileweave::plan {

/// A named part of a kernel's dynamic shared memory. Buffers with disjoint lifetimes overlap.
struct SharedBufferInfo {
  std::string name;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct KernelInfo {
  std::string name;  // The PTX entry.
  std::vector<SharedBufferInfo> shared_buffers;
};

/// One statement of the generated code.
struct SourceEntry {
  Location at;
  /// The shared buffers it touches, which tells apart buffers that overlap.
  std::vector<std::string> shared_buffers;
};

/// The file name that the `#line` directives of generated code carry.
inline constexpr const char* kSourceTableFile = "tileweave-locations";

/// Compiled device code, and what it takes to speak of it in the user's terms.
struct ModuleImage {
  std::string arch;  // Such as "sm_90a".
  std::string ptx;
  std::string cubin;  // Empty when compiled for the simulator.
  std::vector<KernelInfo> kernels;
  /// Line `n` of `kSourceTableFile` in the PTX's `.loc` directives is entry `n - 1`.
  std::vector<SourceEntry> source_table;
};

}  // namespace tileweave::plan
