#pragma once

#include "ir/expr.h"
#include "nvidia/codegen/prelude.h"

/// Conversions between float32 and the formats or rounding modes that the target has no instruction for. They give the
/// bits that support/number_formats.h gives, and use integer arithmetic only, so fast math does not change them.
namespace tileweave::codegen {

/// The statements of a function that returns its float parameter `a` as `type`. A stochastic one takes its bits in `b`.
std::string encoder_body(Prelude& prelude, DType type, ir::CastMode mode);

/// The statements of a function that returns its parameter `a`, of the 8- or 4-bit `type`, as a float.
std::string decoder_body(DType type);

}  // namespace tileweave::codegen
