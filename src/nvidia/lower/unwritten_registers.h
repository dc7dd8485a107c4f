#pragma once

#include "nvidia/lower/addresses.h"

/// What registers hold before anything writes them. Each function gives the thread IR that goes ahead of `block`.
namespace tileweave::lower {

/// For the simulator: marks as undefined the registers that may be read before they are written.
Block mark_unwritten(const Block& block, Context& context, Addresser& addresser);

/// For a GPU: clears the sums that their author forgot to. Published kernels have this fault, and pass their tests only
/// because such a register often happens to be zero.
Block clear_uncleared(const Block& block, Context& context, Addresser& addresser);

}  // namespace tileweave::lower
