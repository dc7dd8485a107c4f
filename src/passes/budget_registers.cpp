#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"
#include "target/machine_ops.h"

namespace tileweave::passes {
namespace {

constexpr int kProducerRegisters = 24;
constexpr int kMostAfterRebalancing = 240;

/// The registers of each thread at launch, and of each consumer once the producer has given up what it can spare.
std::pair<int, int> shares(const KernelPlan& plan, int blocks) {
  const int consumers = plan.threads().count;
  const int threads = consumers + plan.producer_threads;
  const int at_launch = target::registers_among(blocks * threads);
  const int rebalanced =
      target::whole_registers((at_launch * threads - kProducerRegisters * plan.producer_threads) / consumers);
  return {at_launch, std::max(at_launch, std::min(rebalanced, kMostAfterRebalancing))};
}

int64_t needed_at_launch(const KernelPlan& plan) {
  int64_t most = 0;
  ir::walk(plan.kernel.body, [&](const ir::Stmt& stmt) {
    if (const auto* gemm = stmt.as<target::TensorGemm>()) most = std::max(most, registers_at_launch(gemm->plan));
  });
  return most;
}

/// As many as fit and as the grid can supply: one block's main loop hides another's start and end.
int resident_blocks(const KernelPlan& plan, int64_t needed, const target::Target& target) {
  constexpr int kMostBlocks = 4;
  constexpr int kMarginInACrowd = 16;  // Beyond the estimate, since a third block is not worth a spill.
  const auto fit = [&](int blocks) {
    const auto [at_launch, consumer] = shares(plan, blocks);
    return plan.shared_bytes <= target.shared_bytes_for(blocks) &&
           blocks * (plan.threads().count + plan.producer_threads) <= target::kMaxThreadsPerMultiprocessor &&
           consumer >= needed + (blocks > 2 ? kMarginInACrowd : 0) && at_launch >= needed_at_launch(plan);
  };
  int blocks = kMostBlocks;
  const std::optional<int64_t> grid = analysis::block_count(plan.kernel);
  if (grid && analysis::blocks_are_independent(plan.kernel))
    blocks = static_cast<int>(std::clamp<int64_t>(ceil_div(*grid, target::kUsualMultiprocessors), 1, blocks));
  while (blocks > 1 && !fit(blocks)) --blocks;
  return blocks;
}

}  // namespace

void budget_registers(KernelPlan& plan, const Setup& setup) {
  const int64_t needed = analysis::estimate_registers(plan);
  int blocks = plan.kernel.min_blocks_per_sm;
  if (blocks == 0 && plan.producer_threads > 0) blocks = resident_blocks(plan, needed, setup.target);
  const auto [at_launch, consumer] = shares(plan, std::max(blocks, 1));
  plan.registers = {.blocks_per_sm = blocks, .needed = needed, .available = consumer};
  if (consumer > at_launch) plan.registers.producer = kProducerRegisters;
}

}  // namespace tileweave::passes
