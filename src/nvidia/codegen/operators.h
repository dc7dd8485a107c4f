#pragma once

#include "ir/math_function.h"
#include "nvidia/codegen/prelude.h"
#include "support/number_formats.h"

/// Arithmetic on every type. A narrow float is computed as if exactly and rounded once, by its own instruction or by
/// way of float32; a vector, lane by lane or pair by pair, with the same bits.
namespace tileweave::codegen {

/// `op` is one of `Add` to `Select`.
Code apply(Prelude& prelude, ir::Op op, const std::vector<Code>& args);

/// `args` are without the rounding mode.
Code apply(Prelude& prelude, ir::MathFunction function, const std::vector<Code>& args, Rounding rounding);

/// `args`, which are narrow floats, as float32.
std::vector<Code> widened(Prelude& prelude, const std::vector<Code>& args);

}  // namespace tileweave::codegen
