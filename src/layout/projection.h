#pragma once

#include "arith/facts.h"
#include "layout/register_layout.h"

/// Carries layouts between a loop and a tile that the loop indexes.
namespace tileweave::layout {

/// `tile[indices]`, inside a loop over `vars`.
struct Subscript {
  std::vector<ir::Var> vars;
  std::vector<ir::Expr> indices;
  arith::Facts facts;  // At the access.
};

/// A subscript split into what the thread decides and what it does not.
struct Projection {
  Digits thread_digits;        // The loop's, now stepping along the tile's axes.
  std::vector<ir::Expr> rest;  // The indices in thread 0.
  arith::Facts facts;

  /// Whether an element's position alone tells which threads access it: `rest` never carries into a thread digit.
  bool fixes_owners() const;
  int64_t replicas() const;
};

/// Fails if a digit of the thread index does anything but step along one axis.
std::optional<Projection> project(const RegisterLayout& loop, const Subscript& subscript);

/// Whether every iteration finds its element in its own registers. A write must also reach every replica.
bool serves(const RegisterLayout& tile, const RegisterLayout& loop, const Subscript& subscript, bool writes);

/// A layout of a tile of this shape that serves the reads of `loop`.
std::optional<RegisterLayout> tile_layout_for(const RegisterLayout& loop, const Subscript& subscript,
                                              const std::vector<int64_t>& shape);

/// A layout of a loop with these extents whose reads `tile` serves. Replicas share the iterations of any loop variable
/// that the subscript leaves out, along the last axis in runs of up to `vector_width`.
std::optional<RegisterLayout> loop_layout_for(const RegisterLayout& tile, const Subscript& subscript,
                                              const std::vector<int64_t>& extents, int64_t vector_width = 1);

}  // namespace tileweave::layout
