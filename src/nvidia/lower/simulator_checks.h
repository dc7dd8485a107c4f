#pragma once

#include "analysis/site.h"
#include "nvidia/lower/addresses.h"

/// What the simulator needs to be told, since PTX does not show it. Code for a GPU has none of this.
namespace tileweave::lower {

/// Turns each `RequireUniform` into a call, and tests each `Assume` that is not proved.
Block check_promises(const Block& block, const Site& start);

}  // namespace tileweave::lower
