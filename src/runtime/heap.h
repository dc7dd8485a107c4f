#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "runtime/argument.h"
#include "runtime/device.h"
#include "runtime/turn_check.h"
#include "runtime/turns.h"
#include "support/rank_table.h"

namespace tileweave::runtime {

/// One rank's part of a symmetric heap, as a launch needs it.
class Heap {
 public:
  virtual ~Heap() = default;

  virtual Place place() const = 0;
  /// The address of its rank table; null once the heap is closed.
  virtual void* table() const = 0;
  /// Whether the bytes lie in this rank's own part.
  virtual bool holds(const void* address, size_t bytes) const = 0;
  /// For an address in any mapped rank's part, the same place in this rank's. Other addresses stay as they are.
  virtual uint64_t own_copy_of(uint64_t address) const = 0;
  virtual int ranks() const = 0;
  /// At least `bytes` of symmetric memory, which every call that asks for some shares. All ranks ask in the same order.
  virtual char* scratch(size_t bytes) = 0;
  /// Calls with device scales share that memory and the barriers' counters, so they take turns.
  virtual Turns& turns() = 0;
  /// For a rank that is a partition of a GPU, during its turn.
  virtual TurnCheck& turn_check() = 0;
  /// If a wait has timed out, a line that gives the rank and the values. Otherwise nothing.
  virtual std::string timeout_details() const = 0;
  /// Whether an update of another rank's memory is atomic. Over PCIe it is not.
  virtual bool has_atomics() const = 0;

  /// Whether only kernels that call the SHMEM library can reach its ranks.
  virtual bool needs_shmem_library() const = 0;
  /// These come before and after the launches of such kernels, whose transfers then end with them.
  virtual void adopt(const std::shared_ptr<LoadedModule>& loaded) = 0;
  virtual void complete_transfers(Stream stream) = 0;
};

/// The rank on whose behalf a thread launches kernels. Ranks that share a process are threads.
struct RankContext {
  std::array<std::shared_ptr<Heap>, rank_table::kFamilies> heaps;
  /// If set, simulated kernels run on this device, which all ranks share, and on this stream of it.
  std::shared_ptr<Device> simulator;
  Stream simulated_stream = nullptr;
  Turns::MakeMark make_simulated_mark;
  /// If positive, the rank has only this many of its GPU's multiprocessors.
  int multiprocessors = 0;
  /// If set, it is called before and after a kernel that waits is launched, with its module loaded.
  std::function<void()> keep_in_step;
};

/// That of the calling thread; empty unless something has filled it in.
RankContext& this_rank();

/// The family whose heap this rank uses for a kernel's SHMEM operations, given its `device` or 0, and the addresses of
/// the call's tensors that other ranks access. Device scales use the heap that the kernel is bound to, unless their
/// ranks or those tensors are the job's.
rank_table::Family family_serving_shmem(int ranks, std::span<const uint64_t> tensors);

/// Throws `AssertionFailure` if an assertion has failed on `device`, with what this rank's heaps know of a timeout.
void throw_failure_of_rank(const Device& device);

}  // namespace tileweave::runtime
