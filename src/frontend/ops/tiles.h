#pragma once

#include "frontend/ops/access.h"

/// What the elementwise tile operations share: how two operands agree on a tile, and loops over its elements.
namespace tileweave::frontend {

/// The region with its axes of extent 1 left out of the tile. A tile of one element keeps the last.
Region squeezed(Region region);
/// The same, but a single row or column at the end of the buffer's axes is still a matrix.
Region as_matrix(const Operand& operand);

struct RegionPair {
  Region src, dst;  // Of one tile shape. An on-chip one may reach past its buffer.
};

/// The tile that `operation` covers. An element takes the extents of the other side, on its trailing axes. The side
/// nearer the registers then decides the shape, and the other gives its corner. But no store passes the end of a
/// slice: one that is known only at run time cuts the tile short, and a constant one that would is an error.
RegionPair pair_up(const Builder& b, const Operand& src, const Operand& dst, std::string_view operation);

/// Whether a tile operation can take `region` as it is: it is not local, stays inside an on-chip buffer as far as
/// constants tell, and has a constant shape if it is part of a fragment.
bool is_collective_operand(const Region& region);

/// Calls `body` with the indices of each element of `dst` and the value of its partner in `src`, which is optional.
/// Each thread runs all of the loop if a side is local; otherwise it is a parallel loop. Past the edge of an on-chip
/// buffer, `dst` is skipped and `src` reads as zero.
void for_each_element(Builder& b, const Region& src, const Region& dst,
                      const std::function<void(const std::vector<Expr>& indices, const Expr& value)>& body);

/// Opens sequential loops over `shape`, which `Builder::end_to` closes. Short ones are unrolled, so that the local
/// arrays that they index stay in registers.
std::vector<Expr> begin_private_loops(Builder& b, const std::vector<Expr>& shape, bool vectorize);

}  // namespace tileweave::frontend
