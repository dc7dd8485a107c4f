#pragma once

#include "layout/register_layout.h"

namespace tileweave::layout {

struct SpreadHints {
  int contiguous_axis = 0;    // Neighbours along it are neighbours in memory.
  int64_t vector_width = 1;   // The most neighbours that a thread can move at once; a power of two.
  bool may_replicate = true;  // Otherwise spare threads get padding.
  /// If set, another access runs across that axis, so threads stop at this many neighbours and take the next row.
  int64_t short_run = 0;
  bool fills_rows = false;  // Threads take all of a row before the next, even where that spreads it over several warps.
};

/// A layout for a tile that nothing constrains: coalesced, vectorised, and with little padding.
RegisterLayout spread(const std::vector<int64_t>& shape, ThreadRange threads, const SpreadHints& hints);

}  // namespace tileweave::layout
