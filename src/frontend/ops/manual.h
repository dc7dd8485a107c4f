#pragma once

#include "frontend/ops/gemm.h"
#include "ir/manual_ops.h"
#include "ir/matrix_ops.h"

/// Scheduling by hand: mbarriers, copies and gemms that their author waits for, and register budgets.
namespace tileweave::frontend {

/// Throws unless `operation` copies from global to shared memory.
void check_direction(const Builder& b, const Buffer& from, const Buffer& to, std::string_view operation);

/// One mbarrier for each count of arrivals.
Buffer allocate_mbarriers(Builder& b, const std::vector<int>& arrivals, std::string name = "");
/// The one barrier that `barrier` names: an element, or the first of a buffer.
Region one_mbarrier(const Builder& b, const Operand& barrier);
/// `operand` and `block` are those of `MbarrierOp`.
void use_mbarrier(Builder& b, MbarrierOp::Kind kind, const Operand& barrier, const Expr& operand = {},
                  const Expr& block = {});

struct TmaOptions {
  std::optional<Operand> barrier;  // A load needs one. It expects the bytes.
  /// The lowest rank in the mask loads for all those in it; other blocks load for themselves.
  int cluster_mask = 0;
  /// One thread of every so many starts a copy; 0 for one of the active threads.
  int leader_scope_threads = 0;
  bool arrives = false;  // That thread then arrives on the barrier.
};

/// Starts a copy between global and shared memory.
void tma_copy(Builder& b, const Operand& src, const Operand& dst, const TmaOptions& options);
/// What the thread that starts such a load does.
void start_tma_load(Builder& b, const TmaCopy& load);

/// Starts a copy from global to shared memory with cp.async, as one group.
void async_copy(Builder& b, const Operand& src, const Operand& dst, int vector_width = 0);
/// Each thread starts copying `elements` elements, between the two `AddressOf` expressions.
void async_copy_run(Builder& b, const Expr& dst, const Expr& src, int elements, const Expr& wanted);
void use_copy_groups(Builder& b, CopyGroupOp::Kind kind, int pending = 0);

void wait_for_gemms(Builder& b, int pending);
/// The instruction itself, which also serves the wgmmas of extern code.
void order_wgmmas(Builder& b, WarpgroupOp::Kind kind, int pending = 0);

void request_registers(Builder& b, int registers, bool grows);
void hint_registers(Builder& b, int registers, bool for_producer);

}  // namespace tileweave::frontend
