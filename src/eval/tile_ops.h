#pragma once

#include <functional>

#include "eval/state.h"
#include "ir/tile_ops.h"

/// The collective operations. Their operands are the same in all active threads; `thread` is any of those.
namespace tileweave::eval {

Bits combine(ir::Combiner combiner, DType type, Bits a, Bits b);

/// Visits the points of a box in row-major order.
void for_each_point(const Indices& extents, const std::function<void(const Indices&)>& visit);

/// The lanes of the region's tile in row-major order, and what they hold.
std::vector<Place> places_of(State& state, const ir::Region& region, int thread);
std::vector<Bits> read_tile(State& state, const ir::Region& region, int thread);

void run(State& state, const ir::Copy& copy, int thread);
void run(State& state, const ir::Fill& fill, int thread);
void run(State& state, const ir::Reduce& reduce, int thread);

}  // namespace tileweave::eval
