#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>

namespace tileweave::dist {

/// No free range of the heap is large enough.
class HeapExhausted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Hands out ranges of a heap, lowest first. Equal calls give equal offsets, which is what makes a heap symmetric.
class Arena {
 public:
  /// `alignment` is a power of two.
  Arena(uint64_t capacity, uint64_t alignment);

  /// Throws `HeapExhausted`, and then has changed nothing. Even an empty range has an offset of its own.
  uint64_t allocate(uint64_t bytes);
  /// Returns the range's size. Throws `std::invalid_argument` unless `offset` is that of a live range.
  uint64_t release(uint64_t offset);

  uint64_t capacity() const { return capacity_; }
  uint64_t used() const { return used_; }
  /// The end of the last live range.
  uint64_t frontier() const { return live_.empty() ? 0 : live_.rbegin()->first + live_.rbegin()->second; }
  /// A hash of all calls so far, for ranks to compare.
  uint64_t history() const { return history_; }

 private:
  void record(uint64_t event);

  uint64_t capacity_, alignment_;
  uint64_t used_ = 0, history_ = 0;
  std::map<uint64_t, uint64_t> live_, free_;  // Sizes by offset. No two free ranges touch.
};

}  // namespace tileweave::dist
