#include "runtime/heap.h"

#include <algorithm>

#include "runtime/loaded_module.h"

namespace tileweave::runtime {

RankContext& this_rank() {
  thread_local RankContext context;
  return context;
}

rank_table::Family family_serving_shmem(int ranks, std::span<const uint64_t> tensors) {
  using rank_table::Family;
  const Heap* bound = this_rank().heaps[static_cast<int>(Family::Peer)].get();
  const Heap* job = this_rank().heaps[static_cast<int>(Family::Shmem)].get();
  if (ranks == 0 || bound == nullptr) return Family::Shmem;
  if (job == nullptr || job->ranks() != ranks) return Family::Peer;
  const auto is_the_jobs = [&](uint64_t address) { return job->holds(reinterpret_cast<void*>(address), 1); };
  return bound->ranks() != ranks || std::ranges::any_of(tensors, is_the_jobs) ? Family::Shmem : Family::Peer;
}

void throw_failure_of_rank(const Device& device) {
  std::string details;
  for (const auto& heap : this_rank().heaps) {
    if (heap && details.empty()) details = heap->timeout_details();
  }
  try {
    LoadedModule::throw_failed_assertion(device);
  } catch (const AssertionFailure& failure) {
    if (details.empty()) throw;
    throw AssertionFailure(failure.what() + ("\n  " + details));
  }
  // Another rank of this process may have been told of the assertion.
  if (!details.empty()) throw AssertionFailure(details);
}

}  // namespace tileweave::runtime
