#pragma once

#include "ir/thread_ops.h"
#include "nvidia/codegen/prelude.h"

namespace tileweave::codegen {

/// The call that performs `atomic` on values of `type`. `args` are the address and, unless it is a load, the value.
/// It gives the old value if `atomic` has a result. Each lane of a vector is atomic, but not the vector as a whole.
Code atomic_call(Prelude& prelude, const ir::Atomic& atomic, DType type, const std::vector<Code>& args);

}  // namespace tileweave::codegen
