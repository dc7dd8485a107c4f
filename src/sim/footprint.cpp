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

uint8_t* start_of(uint64_t page) { return reinterpret_cast<uint8_t*>(page * kFootprintPage); }

}  // namespace

void Originals::save(const runtime::MemorySpan& span, uint64_t page) {
  const uint64_t start = page * kFootprintPage, base = reinterpret_cast<uintptr_t>(span.base);
  const uint64_t first = std::max(base, start) - start, last = std::min(base + span.bytes - start, kFootprintPage);
  const std::scoped_lock lock(mutex_);
  Page& original = pages_[page];
  for_each_word(first, last, [&](uint64_t word, uint64_t bits) {
    copy_selected(&original.bytes[64 * word], start_of(page) + 64 * word, bits & ~original.saved[word]);
    original.saved[word] |= bits;
  });
}

void Footprint::add(const runtime::MemorySpan& span, uint64_t address, uint64_t bytes, bool writes) {
  while (bytes > 0) {
    const uint64_t number = address / kFootprintPage, offset = address % kFootprintPage;
    const uint64_t count = std::min(bytes, kFootprintPage - offset);
    auto& recent = recent_[number % recent_.size()];
    if (recent.second == nullptr || recent.first != number) recent = {number, &pages_[number]};
    Page& page = *recent.second;
    if (writes && page.saved != &span) {
      originals_->save(span, number);
      page.saved = &span;
    }
    for_each_word(offset, offset + count, [&](uint64_t word, uint64_t bits) {
      page.touched[word] |= bits;
      if (writes) page.written[word] |= bits;
    });
    address += count;
    bytes -= count;
  }
}

bool Footprint::absorb(const Footprint& other) {
  uint64_t overlap = 0;
  for (const auto& [number, theirs] : other.pages_) {
    Page& ours = pages_[number];
    for (size_t word = 0; word < ours.touched.size(); ++word) {
      overlap |= (ours.written[word] & theirs.touched[word]) | (ours.touched[word] & theirs.written[word]);
      ours.touched[word] |= theirs.touched[word];
      ours.written[word] |= theirs.written[word];
    }
  }
  return overlap != 0;
}

void Footprint::undo_writes() const {
  for (const auto& [number, original] : originals_->pages_) {
    const auto page = pages_.find(number);
    for (size_t word = 0; page != pages_.end() && word < page->second.written.size(); ++word) {
      copy_selected(start_of(number) + 64 * word, &original.bytes[64 * word], page->second.written[word]);
    }
  }
}

}  // namespace tileweave::sim
