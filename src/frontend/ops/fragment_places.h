#pragma once

#include <optional>
#include <vector>

#include "ir/index_map.h"
#include "ir/matrix_ops.h"

/// The digit form of a `T.Fragment`, found by evaluating its function.
namespace tileweave::frontend {

struct FragmentPlaces {
  std::vector<ir::PlaceDigit> thread_digits, register_digits;

  ir::Expr register_of(const std::vector<ir::Expr>& indices) const;
};

/// `map` takes an element's indices and the number of a copy to a thread, and perhaps to a register. If it gives no
/// register, each thread keeps its elements in row-major order. Fails unless both numbers are made of digits that step
/// along the axes.
std::optional<FragmentPlaces> fit_places(const ir::IndexMap& map);

/// The register that those digits give to an element, for a map that names none.
ir::Expr register_in(const ir::IndexMap& map, const std::vector<ir::Expr>& indices);

}  // namespace tileweave::frontend
