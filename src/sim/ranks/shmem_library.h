#pragma once

#include <string_view>

#include "sim/program.h"

namespace tileweave::sim {

/// What runs a call of a function of support/shmem_library.h that has so many results and arguments; null for any
/// other call.
Handler shmem_library_function(std::string_view name, size_t parameters);

}  // namespace tileweave::sim
