#pragma once

#include "eval/state.h"
#include "ir/function.h"

namespace tileweave::eval {

void run_kernel(State& state, const ir::Kernel& kernel);

}  // namespace tileweave::eval
