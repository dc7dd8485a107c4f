#pragma once

#include "ir/function.h"

/// What a kernel does, as its caller sees it.
namespace tileweave::compiler {

/// Whether it takes an address in `tensor` that it may write through, which no statement's effects show.
bool may_write_through_address(const ir::Kernel& kernel, const ir::Buffer& tensor);

/// Whether it may write through the parameter `pointer`, or through an address computed from it.
bool may_write_through(const ir::Kernel& kernel, const ir::Var& pointer);

/// Whether it matters other than by what it makes of its arguments: it prints, asserts, calls extern code, talks to
/// other kernels or ranks, or follows addresses.
bool has_side_effects(const ir::Kernel& kernel);

}  // namespace tileweave::compiler
