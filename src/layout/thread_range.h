#pragma once

#include <compare>
#include <string>

#include "support/text.h"

namespace tileweave::layout {

inline constexpr int kWarpSize = 32;
inline constexpr int kWarpgroupSize = 128;

/// Consecutive values of the flattened thread index.
struct ThreadRange {
  int begin = 0;
  int count = 0;

  int end() const { return begin + count; }
  bool contains(const ThreadRange& other) const { return begin <= other.begin && other.end() <= end(); }
  bool overlaps(const ThreadRange& other) const { return begin < other.end() && other.begin < end(); }
  bool is_aligned_to(int group) const { return begin % group == 0 && count % group == 0; }
  auto operator<=>(const ThreadRange&) const = default;
};

inline std::string to_text(const ThreadRange& range) { return format("threads {}..{}", range.begin, range.end() - 1); }

}  // namespace tileweave::layout
