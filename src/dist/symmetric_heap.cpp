#include "dist/symmetric_heap.h"

#include <cstring>
#include <new>

#include "runtime/cuda_device.h"
#include "support/shmem_library.h"
#include "support/text.h"

namespace tileweave::dist {
namespace {

constexpr uint64_t kLargestCapacity = uint64_t{1} << 46;
/// On the host the record is part of the table, where the simulator lets kernels reach it.
constexpr int kRecordInTable = 16;

HeapSetup checked(const HeapSetup& setup) {
  if (setup.ranks < 1 || setup.ranks > rank_table::kMaxRanks) {
    throw std::invalid_argument(format("a heap has 1 to {} ranks, not {}", rank_table::kMaxRanks, setup.ranks));
  }
  if (setup.rank < 0 || setup.rank >= setup.ranks) {
    throw std::invalid_argument(format("there is no rank {} among {}", setup.rank, setup.ranks));
  }
  if (setup.nodes < 1 || setup.ranks % setup.nodes != 0) {
    throw std::invalid_argument(format("{} ranks cannot be spread evenly over {} nodes", setup.ranks, setup.nodes));
  }
  if (setup.capacity == 0 || setup.capacity > kLargestCapacity) {
    throw std::invalid_argument(format("a heap has 1 to {} bytes, not {}", kLargestCapacity, setup.capacity));
  }
  return setup;
}

}  // namespace

SymmetricHeap::SymmetricHeap(const HeapSetup& setup)
    : setup_(checked(setup)), arena_(setup.capacity, setup.alignment), regions_(setup.ranks) {
  own_ = regions_[setup.rank] =
      setup.nvshmem ? setup.nvshmem->allocate(region_bytes()) : make_region(setup.place, region_bytes());
  void* record = static_cast<int64_t*>(regions_[setup.rank]->base()) + kRecordInTable;
  if (setup.place.kind != runtime::Place::Kind::Host) {
    gpu_ = runtime::cuda_platform().device(setup.place.index);
    record = gpu_->allocate_host_visible(sizeof(rank_table::WaitRecord));
  }
  record_ = new (record) rank_table::WaitRecord{};
}

SymmetricHeap::~SymmetricHeap() {
  if (gpu_ && record_ != nullptr) gpu_->release_host_visible(const_cast<rank_table::WaitRecord*>(record_));
}

void SymmetricHeap::connect(std::vector<std::shared_ptr<Region>> regions) {
  if (regions.size() != regions_.size() || regions[setup_.rank] != region(setup_.rank)) {
    throw std::invalid_argument(format("a heap of {} ranks needs the region of each, in order", setup_.ranks));
  }
  void* own = region(setup_.rank)->base();
  std::vector<int64_t> table(rank_table::kArrivals);
  table[rank_table::kRank] = setup_.rank;
  table[rank_table::kSize] = setup_.ranks;
  table[rank_table::kNodeSize] = setup_.ranks / setup_.nodes;
  table[rank_table::kTimeout] = setup_.timeout_nanoseconds;
  table[rank_table::kWaitRecord] = reinterpret_cast<intptr_t>(record_);
  for (int rank = 0; rank < setup_.ranks; ++rank) {
    table[rank_table::kDistances + rank] = distance_to(rank, regions[rank].get());
  }
  if (gpu_) {
    gpu_->copy(own, table.data(), table.size() * sizeof(int64_t), nullptr);
    gpu_->synchronize(nullptr);
  } else {
    std::memcpy(own, table.data(), table.size() * sizeof(int64_t));
  }
  regions_ = std::move(regions);
  connected_ = true;
}

int64_t SymmetricHeap::distance_to(int rank, const Region* region) const {
  const int node_size = setup_.ranks / setup_.nodes;
  const bool is_far = setup_.far == FarRanks::All ||
                      (setup_.far == FarRanks::OtherNodes && rank / node_size != setup_.rank / node_size);
  if (is_far || setup_.nvshmem) return shmem_library::distance_for(rank, is_far);
  if (region == nullptr) throw std::invalid_argument(format("the heap of rank {} is not mapped", rank));
  const int64_t distance =
      reinterpret_cast<intptr_t>(region->base()) - reinterpret_cast<intptr_t>(regions_[setup_.rank]->base());
  if (distance % rank_table::kPage != 0) throw std::runtime_error("a rank's heap is mapped at an odd address");
  return distance / rank_table::kGranule;
}

void SymmetricHeap::adopt(const std::shared_ptr<runtime::LoadedModule>& loaded) {
  if (setup_.nvshmem) setup_.nvshmem->adopt(loaded);
}

void SymmetricHeap::complete_transfers(runtime::Stream stream) {
  if (setup_.nvshmem) setup_.nvshmem->complete_transfers(stream);
}

void SymmetricHeap::disconnect() {
  for (int rank = 0; rank < setup_.ranks; ++rank) {
    if (rank != setup_.rank || !connected_) regions_[rank].reset();
  }
  if (!gpu_) record_ = nullptr;
  connected_ = false;
}

const std::shared_ptr<Region>& SymmetricHeap::region(int rank) const {
  if (!regions_.at(rank)) throw std::runtime_error("the symmetric heap has been closed");
  return regions_[rank];
}

void SymmetricHeap::abandon() {
  if (record_ != nullptr) record_->abandoned = 1;
}

void* SymmetricHeap::table() const { return connected_ ? regions_[setup_.rank]->base() : nullptr; }

bool SymmetricHeap::holds(const void* address, size_t bytes) const {
  const uint64_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(table()) - rank_table::kBytes;
  return connected_ && offset <= setup_.capacity && bytes <= setup_.capacity - offset;
}

uint64_t SymmetricHeap::own_copy_of(uint64_t address) const {
  if (!connected_) return address;
  for (const std::shared_ptr<Region>& region : regions_) {
    if (!region) continue;
    const uint64_t offset = address - reinterpret_cast<uintptr_t>(region->base());
    if (offset < region_bytes()) return reinterpret_cast<uintptr_t>(table()) + offset;
  }
  return address;
}

// An area that has been outgrown is not given back, since a captured graph may still use it.
char* SymmetricHeap::scratch(size_t bytes) {
  if (bytes > scratch_bytes_) {
    scratch_offset_ = arena_.allocate(bytes);
    scratch_bytes_ = bytes;
  }
  return static_cast<char*>(table()) + rank_table::kBytes + scratch_offset_;
}

runtime::TurnCheck& SymmetricHeap::turn_check() {
  const auto word = [&](int rank, int index) { return reinterpret_cast<uint64_t*>(region(rank)->base()) + index; };
  if (!turn_check_)
    turn_check_.emplace(gpu_, word(setup_.rank, rank_table::kOwnTurn), word(0, rank_table::kCommonTurn));
  return *turn_check_;
}

std::string SymmetricHeap::timeout_details() const {
  if (record_ == nullptr || record_->timed_out == 0) return {};
  return format("rank {} timed out after {} s: it awaited {} and saw {}", setup_.rank,
                static_cast<double>(setup_.timeout_nanoseconds) / 1e9, int64_t{record_->awaited},
                int64_t{record_->seen});
}

}  // namespace tileweave::dist
