#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "dist/arena.h"
#include "dist/nvshmem.h"
#include "dist/region.h"
#include "runtime/heap.h"

namespace tileweave::dist {

/// The ranks that kernels treat as out of reach of loads and stores, even if they are mapped.
enum class FarRanks : uint8_t { None, OtherNodes, All };

struct HeapSetup {
  runtime::Place place;
  uint64_t capacity = 0;
  uint64_t alignment = rank_table::kGranule;
  int rank = 0, ranks = 1;
  int64_t timeout_nanoseconds = 0;  // Of a kernel's wait; 0 waits for ever.
  int nodes = 1;
  FarRanks far = FarRanks::None;
  bool has_atomics = true;
  std::shared_ptr<Nvshmem> nvshmem{};  // If set, the memory is NVSHMEM's, and making the heap is collective.
};

/// One rank's part of a symmetric heap: the rank table, and then `capacity` zeroed bytes.
///
/// It does not communicate. Whoever starts the ranks takes each one's region to the others, and runs a barrier before
/// the heap is used and before it is disconnected.
class SymmetricHeap final : public runtime::Heap {
 public:
  explicit SymmetricHeap(const HeapSetup& setup);
  SymmetricHeap(const SymmetricHeap&) = delete;
  SymmetricHeap& operator=(const SymmetricHeap&) = delete;
  ~SymmetricHeap() override;

  /// Of each rank's region, with its table.
  size_t region_bytes() const { return rank_table::kBytes + setup_.capacity; }
  /// Takes the regions of all ranks, this one's among them, and writes the table. Those that NVSHMEM has not
  /// mapped are null.
  void connect(std::vector<std::shared_ptr<Region>> regions);
  /// Lets go of the other ranks' regions, and on a second call of its own. Kernels can no longer use the heap.
  void disconnect();
  /// Throws if that rank's region is not, or no longer, held.
  const std::shared_ptr<Region>& region(int rank) const;
  bool maps(int rank) const { return regions_.at(rank) != nullptr; }
  /// Whether anything still holds this rank's own region.
  bool is_in_use() const { return !own_.expired(); }

  /// Offsets count from the end of the table.
  Arena& arena() { return arena_; }
  /// Ends the waits of this rank's kernels, because another rank has failed.
  void abandon();

  runtime::Place place() const override { return setup_.place; }
  void* table() const override;
  bool holds(const void* address, size_t bytes) const override;
  uint64_t own_copy_of(uint64_t address) const override;
  int ranks() const override { return setup_.ranks; }
  char* scratch(size_t bytes) override;
  runtime::Turns& turns() override { return turns_; }
  runtime::TurnCheck& turn_check() override;
  std::string timeout_details() const override;
  bool has_atomics() const override { return setup_.has_atomics; }
  bool needs_shmem_library() const override { return setup_.nvshmem || setup_.far != FarRanks::None; }
  void adopt(const std::shared_ptr<runtime::LoadedModule>& loaded) override;
  void complete_transfers(runtime::Stream stream) override;

 private:
  int64_t distance_to(int rank, const Region* region) const;

  HeapSetup setup_;
  Arena arena_;
  std::shared_ptr<runtime::Device> gpu_;  // Null on the host.
  std::vector<std::shared_ptr<Region>> regions_;
  std::weak_ptr<Region> own_;
  bool connected_ = false;
  uint64_t scratch_offset_ = 0, scratch_bytes_ = 0;
  runtime::Turns turns_;
  std::optional<runtime::TurnCheck> turn_check_;
  volatile rank_table::WaitRecord* record_ = nullptr;
};

}  // namespace tileweave::dist
