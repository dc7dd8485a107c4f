#pragma once

#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// Sends the SHMEM family's transfers, stores, fences and waits through the functions of support/shmem_library.h.
/// What is left for the kernel to do itself stays as the statements that `lower_remote_ops` takes.
Block call_shmem_library(const Block& block, const Site& start, const Context& context);

}  // namespace tileweave::lower
