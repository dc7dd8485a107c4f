#pragma once

#include "ir/expr.h"
#include "nvidia/codegen/prelude.h"

namespace tileweave::codegen {

/// `args[0]` as `type`, rounded once. Stochastic rounding takes its random bits from `args[1]`.
///
/// A float beyond the range of a 32- or 64-bit integer becomes the nearest end of it; narrower integers go through
/// int32.
Code convert(Prelude& prelude, const std::vector<Code>& args, DType type, ir::CastMode mode = ir::CastMode::Default);

}  // namespace tileweave::codegen
