#pragma once

#include <optional>

#include "frontend/ops/access.h"

/// Ordering the elements along one axis of a tile, where a negative `dim` counts from the last.
///
/// A NaN is greater than any number, and -0 is less than +0. Of equal elements, the one with the lower index comes
/// first. `indices` get the places along the axis that the elements came from.
namespace tileweave::frontend {

struct SortOptions {
  int dim = -1;
  bool descending = false;
  bool whole = true;  // Otherwise only the first elements are kept: as many as `values` has room for along the axis.
};

/// `values` may be `src`.
void sort(Builder& b, const Operand& src, const Operand& values, const std::optional<Operand>& indices,
          const SortOptions& options);

/// The index of the greatest element, or else of the least. As in torch, the first NaN wins either way.
void index_of_extreme(Builder& b, const Operand& src, const Operand& dst, int dim, bool greatest);

}  // namespace tileweave::frontend
