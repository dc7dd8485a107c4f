#pragma once

#include <memory>
#include <vector>

#include "dist/arena.h"
#include "dist/region.h"
#include "runtime/heap.h"

namespace tileweave::dist {

struct HeapSetup {
  runtime::Place place;
  uint64_t capacity = 0;
  uint64_t alignment = rank_table::kGranule;
  int rank = 0, ranks = 1;
  int64_t timeout_nanoseconds = 0;  // Of a kernel's wait; 0 waits for ever.
};

/// One rank's part of a symmetric heap: the rank table, and then `capacity` zeroed bytes.
///
/// It does not communicate. Whoever starts the ranks takes each one's region to the others, and has them meet before
/// the heap is used and before it is disconnected.
class SymmetricHeap final : public runtime::Heap {
 public:
  explicit SymmetricHeap(const HeapSetup& setup);
  SymmetricHeap(const SymmetricHeap&) = delete;
  SymmetricHeap& operator=(const SymmetricHeap&) = delete;
  ~SymmetricHeap() override;

  /// Of each rank's region, with its table.
  size_t region_bytes() const { return rank_table::kBytes + setup_.capacity; }
  /// Takes the regions of all ranks, this one's among them, and writes the table.
  void connect(std::vector<std::shared_ptr<Region>> regions);
  /// Lets go of the other ranks' regions, and on a second call of its own. Kernels can no longer use the heap.
  void disconnect();
  /// Throws if that rank's region is not, or no longer, held.
  const std::shared_ptr<Region>& region(int rank) const;

  /// Offsets count from the end of the table.
  Arena& arena() { return arena_; }
  /// Ends the waits of this rank's kernels, because another rank has failed.
  void abandon();

  runtime::Place place() const override { return setup_.place; }
  void* table() const override;
  bool holds(const void* address, size_t bytes) const override;
  std::string timeout_details() const override;

 private:
  HeapSetup setup_;
  Arena arena_;
  std::shared_ptr<runtime::Device> gpu_;  // Null on the host.
  std::vector<std::shared_ptr<Region>> regions_;
  bool connected_ = false;
  volatile rank_table::WaitRecord* record_ = nullptr;
};

}  // namespace tileweave::dist
