#include "runtime/heap.h"

#include "runtime/loaded_module.h"

namespace tileweave::runtime {

RankContext& this_rank() {
  thread_local RankContext context;
  return context;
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
