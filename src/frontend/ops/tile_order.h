#pragma once

#include "frontend/builder.h"

/// The orders in which long-lived blocks walk a grid of tiles.
namespace tileweave::frontend {

/// Opens the loop over the tiles of `domain` that fall to worker `index` of `workers`, and returns a tile's
/// coordinates. Tiles are numbered through panels that are `group_size` wide along the last axis.
/// `Builder::end_to` closes it.
std::vector<Expr> begin_persistent(Builder& b, const std::vector<Expr>& domain, const Expr& workers, const Expr& index,
                                   const Expr& group_size, int stages = 0);

/// The row and column of tile `id`, counting through panels of `panel` columns (or rows) each; the last may be thinner.
std::vector<Expr> panel_coordinates(const Expr& id, const Expr& rows, const Expr& columns, const Expr& panel,
                                    bool of_columns);

}  // namespace tileweave::frontend
