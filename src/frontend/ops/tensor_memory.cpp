#include "frontend/ops/tensor_memory.h"

#include <array>
#include <functional>
#include "frontend/ops/clusters.h"
#include "frontend/ops/manual.h"
#include "frontend/ops/remote.h"
#include "frontend/ops/threads.h"
#include "frontend/ops/tiles.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

void check_pair(Builder& b) {
  const int blocks = cluster_size(b, "a pair of blocks");
  if (blocks != 2) throw b.error("a pair needs a cluster of 2 blocks, not {}", blocks);
}

/// The last axis of a shared operand of 32-bit words, whose other extents must be 1.
Region run_of_words(const Builder& b, const Operand& operand, int64_t multiple, std::string_view role) {
  const Region& region = operand.region;
  const Buffer& buffer = region.buffer;
  const int64_t words = region.extents.empty() ? 0 : as_int(region.extents.back()).value_or(0);
  if (buffer->scope == Scope::Shared && buffer->dtype.bits() == 32 && words > 0 && words % multiple == 0 &&
      as_int(element_count(region.extents)) == words) {
    return region;
  }
  throw b.error("{} must be one row of a multiple of {} 32-bit words in shared memory, which `{}` is not", role,
                multiple, region);
}

AsyncGemm gemm_of(const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options, bool paired,
                  const std::optional<BlockScales>& scales) {
  AsyncGemm op{.gemm = {as_matrix(a), as_matrix(b), as_matrix(c), options.transpose_a, options.transpose_b,
                        scalar::condition(options.clear)},
               .paired = paired};
  if (!scales) return op;
  op.a_factors = as_matrix(scales->a);
  op.b_factors = as_matrix(scales->b);
  op.steps = {cast(kInt32, scalar::index(scales->first, "k_start")), scales->a_granularity, scales->b_granularity};
  return op;
}

/// Of a pair, only the first block issues.
void as_issuer(Builder& b, bool paired, const std::function<void()>& issue) {
  if (!paired) return issue();
  check_pair(b);
  b.branch(equals(block_rank_in_cluster(b), 0), issue);
}

}  // namespace

Buffer allocate_tensor_memory(Builder& b, const std::vector<Expr>& shape, DType dtype) {
  b.current_kernel("T.alloc_tmem");
  if (shape.size() < 2) throw b.error("a tile of tensor memory has at least 2 axes, not {}", shape.size());
  Buffer tile = b.allocate(Scope::Fragment, shape, dtype);
  b.emit(TensorMemoryInit{tile});
  return tile;
}

void free_tensor_memory(Builder& b, const Buffer& tile) { b.emit(TensorMemoryEnd{storage_of(tile)}); }

void start_gemm(Builder& builder, const Operand& a, const Operand& b, const Operand& c, const GemmOptions& options,
                const std::optional<Operand>& barrier, bool paired, const std::optional<BlockScales>& scales) {
  builder.current_kernel("T.tcgen05_gemm");
  const AsyncGemm op = gemm_of(a, b, c, options, paired, scales);
  as_issuer(builder, paired, [&] {
    builder.emit(op);
    if (barrier) commit_gemms(builder, *barrier, paired, false);
  });
}

void scaled_gemm_in_tensor_memory(Builder& builder, const Operand& a, const Operand& b, const Operand& c,
                                  const GemmOptions& options, const std::optional<Operand>& barrier, bool paired,
                                  const BlockScales& scales) {
  if (paired) check_pair(builder);
  AsyncGemm op = gemm_of(a, b, c, options, paired, scales);
  op.is_awaited = true;
  builder.emit(std::move(op));
  if (barrier) as_issuer(builder, paired, [&] { commit_gemms(builder, *barrier, paired, false); });
}

void commit_gemms(Builder& b, const Operand& barrier, bool paired, bool each_warp) {
  if (paired) check_pair(b);
  b.emit(GemmCommit{one_mbarrier(b, barrier), paired, each_warp});
}

void transpose_factors(Builder& b, const Operand& words) {
  const Region run = run_of_words(b, words, kFactorChunkWords, "block scales");
  const Expr lane = b.flat_thread_index() % kLanesPerWarp;
  const auto at = [&](const Expr& word) {
    std::vector<Expr> indices = run.origin;
    indices.back() = indices.back() + word;
    return indices;
  };
  for (int first = 0; first < run.extents.back()->int_value; first += kFactorChunkWords) {
    std::array<Expr, kFactorChunkColumns> held;
    for (int i = 0; i < kFactorChunkColumns; ++i)
      held.at(i) = b.let("factors", load(run.buffer, at(lane + (first + kLanesPerWarp * i))));
    synchronize(b, Callers::Warp);
    for (int i = 0; i < kFactorChunkColumns; ++i)
      b.emit(Store{run.buffer, at(lane * kFactorChunkColumns + (first + i)), held.at(i)});
  }
}

void copy_factors(Builder& b, const Operand& src, const Operand& dst, const Expr& column, bool paired) {
  const FactorCopy op{run_of_words(b, src, kFactorChunkWords, "block scales"), as_matrix(dst),
                      cast(kInt32, scalar::index(column, "a column")), paired};
  as_issuer(b, paired, [&] { b.emit(op); });
}

void cancel_cluster(Builder& b, const Operand& answer, const Operand& barrier, bool multicast) {
  if (multicast) cluster_size(b, "T.clc_try_cancel_multicast");
  // The answer is one of the hardware's block indices, so the kernel's must be those too.
  b.current_kernel("T.clc_try_cancel").block_order = {.panel = 1};
  b.emit(CancelCluster{run_of_words(b, answer, 4, "the answer"), one_mbarrier(b, barrier), multicast});
}

Expr query_cancellation(Builder& b, const Operand& answer, CancelQuery::Kind kind) {
  const Var result = b.fresh(kind == CancelQuery::Kind::Succeeded ? kInt32 : kUInt32, "cancelled");
  b.emit(CancelQuery{kind, run_of_words(b, answer, 4, "the answer"), result});
  return result;
}

}  // namespace tileweave::frontend
