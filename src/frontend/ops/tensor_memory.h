#pragma once

#include "frontend/ops/gemm.h"
#include "ir/index_map.h"
#include "ir/launch_control_ops.h"
#include "ir/tensor_memory_ops.h"

/// Blackwell's own operations: tensor memory and its gemms, and cluster launch control.
namespace tileweave::frontend {

Buffer allocate_tensor_memory(Builder& b, const std::vector<Expr>& shape, DType dtype);
/// `layout` gives the lane and the column, in elements, of each element. It repeats along the columns for any earlier
/// results, and for the leading axes that it leaves out.
void set_tensor_memory_layout(Builder& b, const Buffer& tile, const IndexMap& layout);
/// Promises that the kernel has finished with `tile`.
void free_tensor_memory(Builder& b, const Buffer& tile);

/// Starts `c += a @ b`, and has `barrier`, if any, get one arrival when it is complete. Of a pair, the first block
/// does.
void start_gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options,
                const std::optional<Operand>& barrier, bool paired, const std::optional<BlockScales>& scales);
/// The same with block scales, and a wait for it.
void scaled_gemm_in_tensor_memory(Builder& builder, const Operand& a, const Operand& b, const Operand& c,
                                  const GemmOptions& options, const std::optional<Operand>& barrier, bool paired,
                                  const BlockScales& scales);
/// That arrival alone, from one thread, or from one of each warp.
void commit_gemms(Builder& b, const Operand& barrier, bool paired, bool each_warp);

/// One warp moves word `32 i + l` of each chunk of block scales to `4 l + i`, which is how `copy_factors` takes them.
void transpose_factors(Builder& b, const Operand& words);
void copy_factors(Builder& b, const Operand& src, const Operand& dst, const Expr& column, bool paired);

void cancel_cluster(Builder& b, const Operand& answer, const Operand& barrier, bool multicast);
Expr query_cancellation(Builder& b, const Operand& answer, CancelQuery::Kind kind);

}  // namespace tileweave::frontend
