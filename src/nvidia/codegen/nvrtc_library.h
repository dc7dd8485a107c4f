#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tileweave::codegen {

/// The part of NVRTC's C interface that tileweave uses. Every function returns 0 on success.
struct NvrtcLibrary {
  using Program = void*;

  /// The two calls that fetch one product of a compile.
  struct Output {
    int (*size)(Program, size_t*);
    int (*copy)(Program, char*);
  };

  int (*create)(Program*, const char* source, const char* name, int headers, const char* const*, const char* const*);
  int (*compile)(Program, int count, const char* const* options);
  int (*destroy)(Program*);
  const char* (*describe)(int status);
  Output log, ptx, cubin;

  int version = 0;  // 1208 is 12.8.
  std::string path;
};

/// Opens NVRTC 12 or 13 on first use and keeps it open. Throws `std::runtime_error` if there is none.
const NvrtcLibrary& nvrtc_library();

/// Opens the first of these libraries of the toolkit that is in the best folder; null if there is none.
void* open_cuda_library(const std::vector<std::string>& names);

/// The folders that may hold the vendor's headers, best first.
std::vector<std::string> cuda_include_folders();

}  // namespace tileweave::codegen
