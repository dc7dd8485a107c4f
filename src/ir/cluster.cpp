#include "ir/cluster.h"

#include <array>

namespace tileweave::ir {
namespace {

std::array<int, 3> extents_of(const Kernel& kernel) { return kernel.cluster.value_or(std::array{1, 1, 1}); }

}  // namespace

int blocks_per_cluster(const Kernel& kernel) {
  const auto [x, y, z] = extents_of(kernel);
  return x * y * z;
}

Expr rank_in_cluster(const Kernel& kernel) {
  Expr rank = 0;
  for (int axis = 2; axis >= 0; --axis) {
    const int extent = extents_of(kernel)[axis];
    if (extent > 1) rank = rank * extent + Expr(kernel.block_index[axis]) % extent;
  }
  return rank;
}

}  // namespace tileweave::ir
