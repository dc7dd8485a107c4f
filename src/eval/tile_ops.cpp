#include "eval/tile_ops.h"

#include <algorithm>

#include "support/math.h"

namespace tileweave::eval {

using ir::Combiner;
using ir::MathFunction;
using ir::Op;

std::vector<Place> places_of(State& state, const ir::Region& region, int thread) {
  const Indices origin = state.integers(region.origin, thread);
  std::vector<Place> places;
  for_each_point(state.integers(region.tile_shape(), thread), [&](const Indices& point) {
    Indices indices = origin;
    for (size_t i = 0; i < point.size(); ++i) indices[region.axes[i]] += point[i];
    for (int lane = 0; lane < region.buffer->dtype.lanes; ++lane)
      places.push_back(state.find(region.buffer, indices, thread, lane));
  });
  return places;
}

std::vector<Bits> read_tile(State& state, const ir::Region& region, int thread) {
  std::vector<Bits> values;
  for (const Place& place : places_of(state, region, thread))
    values.push_back(state.read(place, region.buffer, thread));
  return values;
}

Bits combine(Combiner combiner, DType type, Bits a, Bits b) {
  switch (combiner) {
    case Combiner::Sum: return apply(Op::Add, type, a, b);
    case Combiner::Max: return apply(Op::Max, type, a, b);
    case Combiner::Min: return apply(Op::Min, type, a, b);
    case Combiner::MaxPropagatingNan: return apply(MathFunction::MaxPropagatingNan, type, std::array{a, b});
    case Combiner::MinPropagatingNan: return apply(MathFunction::MinPropagatingNan, type, std::array{a, b});
    case Combiner::BitAnd: return apply(Op::BitAnd, type, a, b);
    case Combiner::BitOr: return apply(Op::BitOr, type, a, b);
    case Combiner::BitXor: break;
  }
  return apply(Op::BitXor, type, a, b);
}

void for_each_point(const Indices& extents, const std::function<void(const Indices&)>& visit) {
  if (std::any_of(extents.begin(), extents.end(), [](int64_t extent) { return extent <= 0; })) return;
  Indices point(extents.size());
  for (int64_t left = product(extents); left > 0; --left) {
    visit(point);
    for (size_t axis = point.size(); axis-- > 0;) {
      if (++point[axis] < extents[axis]) break;
      point[axis] = 0;
    }
  }
}

void run(State& state, const ir::Copy& copy, int thread) {
  const std::vector<Bits> values = read_tile(state, copy.src, thread);
  const std::vector<Place> places = places_of(state, copy.dst, thread);
  const DType to = copy.dst.buffer->dtype;
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i]) places[i].write(to.is_unpacked() ? values.at(i) : convert(copy.src.buffer->dtype, to, values.at(i)));
  }
}

void run(State& state, const ir::Fill& fill, int thread) {
  std::vector<Bits> lanes(fill.value->type.lanes);
  for (size_t lane = 0; lane < lanes.size(); ++lane)
    lanes[lane] = state.value(fill.value, thread, static_cast<int>(lane));
  const std::vector<Place> places = places_of(state, fill.dst, thread);
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i]) places[i].write(lanes[i % lanes.size()]);
  }
}

void run(State& state, const ir::Reduce& reduce, int thread) {
  const std::vector<Bits> values = read_tile(state, ir::Region::whole(reduce.src), thread);
  const std::vector<Place> results = places_of(state, ir::Region::whole(reduce.dst), thread);
  const Indices shape = constants_of(reduce.src->shape);
  const DType type = reduce.dst->dtype.element();
  const int64_t length = shape[reduce.dim];
  const int64_t inner = product({shape.begin() + reduce.dim + 1, shape.end()}) * reduce.dst->dtype.lanes;
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    Bits total = reduce.absolute ? 0 : state.value(identity_of(reduce.combiner, type), thread);
    if (!reduce.clear) total = combine(reduce.combiner, type, total, results[i].read());
    for (int64_t k = 0; k < length; ++k) {
      Bits value = convert(reduce.src->dtype, type, values[(i / inner * length + k) * inner + i % inner]);
      if (reduce.absolute) value = apply(MathFunction::Abs, type, std::array{value});
      total = combine(reduce.combiner, type, total, value);
    }
    results[i].write(total);
  }
}

}  // namespace tileweave::eval
