#pragma once

#include "eval/state.h"
#include "ir/function.h"

namespace tileweave::eval {

/// Runs the block of `kernel` with the index `block`, x first.
void run_block(State& state, const ir::Kernel& kernel, const Indices& block);

}  // namespace tileweave::eval
