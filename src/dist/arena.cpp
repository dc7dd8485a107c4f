#include "dist/arena.h"

#include <algorithm>
#include <bit>

#include "support/text.h"

namespace tileweave::dist {

Arena::Arena(uint64_t capacity, uint64_t alignment) : capacity_(capacity), alignment_(alignment) {
  if (!std::has_single_bit(alignment)) {
    throw std::invalid_argument(format("the alignment must be a power of two, but is {}", alignment));
  }
  if (capacity >= alignment) free_[0] = capacity / alignment * alignment;
  record(alignment);
}

uint64_t Arena::allocate(uint64_t bytes) {
  // Free ranges are multiples of the alignment, so what fits also fits when rounded up, and cannot overflow.
  const auto fit = std::ranges::find_if(free_, [&](const auto& range) { return range.second >= bytes; });
  if (fit == free_.end()) {
    uint64_t largest = 0;
    for (const auto& [offset, size] : free_) largest = std::max(largest, size);
    throw HeapExhausted(
        format("the symmetric heap cannot give {} bytes: {} of its {} are free, and the largest range has {}", bytes,
               capacity_ - used_, capacity_, largest));
  }
  const auto [offset, size] = *fit;
  const uint64_t taken = std::max((bytes + alignment_ - 1) / alignment_ * alignment_, alignment_);
  free_.erase(fit);
  if (size > taken) free_[offset + taken] = size - taken;
  live_[offset] = taken;
  used_ += taken;
  record(bytes * 2);
  return offset;
}

uint64_t Arena::release(uint64_t offset) {
  const auto found = live_.find(offset);
  if (found == live_.end()) {
    throw std::invalid_argument("this is not the start of a tensor that the heap has given and not yet taken back");
  }
  const uint64_t released = found->second;
  uint64_t size = released;
  live_.erase(found);
  used_ -= size;
  record(offset * 2 + 1);
  if (const auto next = free_.extract(offset + size)) size += next.mapped();
  const auto range = free_.emplace(offset, size).first;
  if (range == free_.begin()) return released;
  if (auto& [start, length] = *std::prev(range); start + length == offset) {
    length += size;
    free_.erase(range);
  }
  return released;
}

void Arena::record(uint64_t event) {
  history_ = (history_ ^ event) * 0x9e3779b97f4a7c15 + 1;
  history_ ^= history_ >> 32;
}

}  // namespace tileweave::dist
