#include <algorithm>

#include "analysis/liveness.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "target/machine_ops.h"

namespace tileweave::passes {
namespace {

constexpr int kGranule = 8;
constexpr int kProducerRegisters = 24;
constexpr int kMostAfterRebalancing = 240;

int round_down(int registers) { return registers / kGranule * kGranule; }

/// The registers of each thread at launch, and of each consumer once the producer has given up what it can spare.
std::pair<int, int> shares(const KernelPlan& plan, int blocks) {
  const int consumers = plan.threads().count;
  const int threads = consumers + plan.producer_threads;
  const int at_launch =
      round_down(std::min(target::kRegistersPerMultiprocessor / (blocks * threads), target::kMaxRegistersPerThread));
  const int rebalanced = round_down((at_launch * threads - kProducerRegisters * plan.producer_threads) / consumers);
  return {at_launch, std::max(at_launch, std::min(rebalanced, kMostAfterRebalancing))};
}

int64_t needed_at_launch(const KernelPlan& plan) {
  int64_t most = 0;
  ir::walk(plan.kernel.body, [&](const ir::Stmt& stmt) {
    if (const auto* gemm = stmt.as<target::TensorGemm>()) most = std::max(most, registers_at_launch(gemm->plan));
  });
  return most;
}

}  // namespace

void budget_registers(KernelPlan& plan, const Setup& setup) {
  const int64_t needed = analysis::estimate_registers(plan);
  int blocks = plan.kernel.min_blocks_per_sm;
  if (blocks == 0 && plan.producer_threads > 0) {
    // A second block's main loop hides this one's start and end.
    const int64_t shared_per_sm = setup.target.shared_bytes + target::kReservedSharedBytes;
    const bool two_fit = 2 * (plan.shared_bytes + target::kReservedSharedBytes) <= shared_per_sm &&
                         shares(plan, 2).second >= needed && shares(plan, 2).first >= needed_at_launch(plan);
    blocks = two_fit ? 2 : 1;
  }
  const auto [at_launch, consumer] = shares(plan, std::max(blocks, 1));
  plan.registers = {.blocks_per_sm = blocks, .needed = needed, .available = consumer};
  if (consumer > at_launch) plan.registers.producer = kProducerRegisters;
}

}  // namespace tileweave::passes
