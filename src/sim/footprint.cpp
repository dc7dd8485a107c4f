#include "sim/footprint.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tileweave::sim {
namespace {

/// Calls `visit(word, bits)` for the bits `first` to `last - 1` of a bitmap.
template <class Visit>
void for_each_word(uint64_t first, uint64_t last, const Visit& visit) {
  while (first < last) {
    const uint64_t count = std::min(last - first, 64 - first % 64);
    visit(first / 64, ~uint64_t{0} >> (64 - count) << first % 64);
    first += count;
  }
}

/// Copies those of 64 bytes whose bits are set.
void copy_selected(uint8_t* to, const uint8_t* from, uint64_t selected) {
  if (selected == ~uint64_t{0}) {
    std::memcpy(to, from, 64);
    return;
  }
  for (; selected != 0; selected &= selected - 1) to[std::countr_zero(selected)] = from[std::countr_zero(selected)];
}

}  // namespace

Claims::Page& Claims::page_at(uint64_t number) {
  const std::scoped_lock lock(mutex_);
  return pages_[number];
}

void Claims::undo_writes() const {
  for (const auto& [number, page] : pages_) {
    auto* const memory = reinterpret_cast<uint8_t*>(number * kPageBytes);
    for (size_t word = 0; page.original && word < page.written.size(); ++word) {
      copy_selected(memory + 64 * word, page.original->data() + 64 * word, page.written[word]);
    }
  }
}

Footprint::Page& Footprint::page_at(uint64_t number) {
  auto& recent = recent_[number % recent_.size()];
  if (recent.second == nullptr || recent.first != number) recent = {number, &pages_[number]};
  Page& page = *recent.second;
  if (page.common == nullptr) page.common = &claims_.page_at(number);
  return page;
}

void Footprint::claim_in_page(uint64_t number, uint64_t first, uint64_t last, bool writes) {
  Page& own = page_at(number);
  Claims::Page& common = *own.common;
  std::unique_lock lock(common.mutex, std::defer_lock);
  for_each_word(first, last, [&](uint64_t word, uint64_t bits) {
    const uint64_t touched = bits & ~own.touched[word], written = writes ? bits & ~own.written[word] : 0;
    if ((touched | written) == 0) return;
    if (!lock) lock.lock();
    common.touched_by_several[word] |= common.touched[word] & touched;
    if (((common.written[word] | written) & common.touched_by_several[word]) != 0) throw Overlap();
    if (written != 0) {
      if (!common.original) common.original = std::make_unique<std::array<uint8_t, Claims::kPageBytes>>();
      const auto* memory = reinterpret_cast<const uint8_t*>(number * Claims::kPageBytes);
      copy_selected(common.original->data() + 64 * word, memory + 64 * word, written);
    }
    common.touched[word] |= touched;
    common.written[word] |= written;
    own.touched[word] |= touched;
    own.written[word] |= written;
  });
}

void Footprint::claim(uint64_t address, uint64_t bytes, bool writes) {
  while (bytes > 0) {
    const uint64_t offset = address % Claims::kPageBytes, count = std::min(bytes, Claims::kPageBytes - offset);
    claim_in_page(address / Claims::kPageBytes, offset, offset + count, writes);
    address += count;
    bytes -= count;
  }
}

}  // namespace tileweave::sim
