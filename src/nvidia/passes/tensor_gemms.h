#pragma once

#include "nvidia/passes/tensor_tiles.h"
#include "target/target.h"

namespace tileweave::nvidia {

/// The gemm in steps of one `tcgen05.mma`, with swizzled layouts for its shared operands. Throws if the instruction
/// cannot do it. What cannot be proved of its bounds is added to `checks`.
ir::TensorMemoryGemm place_gemm(const ir::AsyncGemm& op, const Location& at, const analysis::Site& site,
                                const TensorTiles& tiles, analysis::CompilationUnit& unit, const target::Target& target,
                                ir::Block& checks);

}  // namespace tileweave::nvidia
