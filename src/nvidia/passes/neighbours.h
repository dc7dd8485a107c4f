#pragma once

#include "nvidia/passes/find_channels.h"

/// Two blocks that are neighbours in the grid often load the same tiles. As a cluster, they can load each once.
namespace tileweave::nvidia {

/// A kernel as blocks 2n and 2n + 1 along one axis see it.
struct Neighbours {
  CompilationUnit unit;            // With all that is the same for both, such as `index // 4`, in terms of n.
  analysis::Variance differences;  // What differs between them, or is `unknown`.

  /// Nothing unless every block has such a neighbour.
  static std::optional<Neighbours> along(int axis, CompilationUnit unit, const analysis::Variance& unknown);
};

/// Has the issuers of one block do the gemms of two that multiply by the same B, of which each then loads half. Returns
/// the axis of the grid along which they lie, or nothing if it has left `unit` as it was.
std::optional<int> pair_blocks(CompilationUnit& unit, const Setup& setup, const analysis::Variance& unknown);

/// Has each of two blocks load half of the tiles that they have in common, for both, if L2 could not keep up otherwise.
/// Returns the axis along which they lie, or nothing if it has left `set` as it was.
std::optional<int> multicast_loads(CompilationUnit& unit, ChannelSet& set, const Setup& setup,
                                   const analysis::Variance& unknown);

}  // namespace tileweave::nvidia
