#pragma once

#include "eval/state.h"
#include "ir/tensor_memory_ops.h"

/// Matrix products, as collective operations; see eval/tile_ops.h. A tile of tensor memory is an ordinary fragment.
namespace tileweave::eval {

void run(State& state, const ir::Gemm& gemm, int thread);
/// These two are complete at once. Blocks run one after another, so those of a pair cannot be evaluated.
void run(State& state, const ir::AsyncGemm& op, int thread);
void run(State& state, const ir::FactorCopy& copy, int thread);

}  // namespace tileweave::eval
