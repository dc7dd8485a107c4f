#pragma once

#include "passes/passes.h"

/// A share is the tile, or the two tiles, of the user's grid that a block of the launch takes at a time.
namespace tileweave::passes {

/// Defines the kernel's block indices for one tile of a share. With a `paired` axis, a share has two.
Block enter_share(const CompilationUnit& unit, std::optional<int> paired, const Expr& share, const Expr& round);

/// The same, so that shares 0 and 1, 2 and 3 and so on make up a cluster along `axis`.
Block enter_cluster(const CompilationUnit& unit, int axis, std::optional<int> paired, const Expr& share,
                    const Expr& round, const Setup& setup);

}  // namespace tileweave::passes
