#include "eval/tile_ops.h"

#include <algorithm>
#include <cmath>

#include "ir/sparse_gemm.h"
#include "support/math.h"

namespace tileweave::eval {
namespace {

using ir::Combiner;
using ir::MathFunction;
using ir::Op;

/// The lanes of the region's tile in row-major order.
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

/// The tensor cores ignore the low 13 bits of a float32.
std::vector<double> read_factors(State& state, const ir::Region& region, int thread) {
  const DType type = region.buffer->dtype;
  const Bits kept = type.is_float() && type.bits() == 32 ? ~Bits{0x1FFF} : ~Bits{0};
  std::vector<double> factors;
  for (const Bits bits : read_tile(state, region, thread)) factors.push_back(to_double(type, bits & kept));
  return factors;
}

/// For each element that A holds, row by row: where along K it lies.
std::vector<int64_t> read_depths(State& state, const ir::Gemm& gemm, int thread) {
  std::vector<int64_t> depths;
  if (!gemm.is_sparse()) {
    for (int64_t i = 0; i < gemm.m() * gemm.k(); ++i) depths.push_back(i % gemm.k());
    return depths;
  }
  const int group = ir::sparse_group(gemm.a.buffer->dtype);
  int64_t first = 0;
  for (const Bits word : read_tile(state, gemm.metadata, thread)) {
    for (int bit = 0; bit < gemm.metadata.buffer->dtype.bits(); bit += ir::kBitsPerSparseGroup) {
      for (int slot = 0; slot < group / 2; ++slot)
        depths.push_back(first + static_cast<int64_t>(word >> (bit + 2 * slot) & 3) * group / 4);
      first = (first + group) % gemm.k();
    }
  }
  return depths;
}

}  // namespace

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
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i]) places[i].write(convert(copy.src.buffer->dtype, copy.dst.buffer->dtype, values.at(i)));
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

void run(State& state, const ir::Gemm& gemm, int thread) {
  const std::vector<double> a = read_factors(state, gemm.a, thread);
  const std::vector<double> b = read_factors(state, gemm.b, thread);
  const std::vector<Place> c = places_of(state, gemm.c, thread);
  const bool clear = state.value(gemm.clear, thread) != 0;
  const DType type = gemm.c.buffer->dtype;
  const int64_t rows = gemm.m();
  const int64_t columns = gemm.n();
  const int64_t depth = gemm.k();
  const std::vector<int64_t> depths = read_depths(state, gemm, thread);
  const int64_t held = std::ssize(depths) / rows;
  for_each_point({rows, columns}, [&](const Indices& point) {
    const int64_t i = point[0];
    const int64_t j = point[1];
    const Place& place = c[i * columns + j];
    if (!place) return;
    double sum = clear ? 0 : to_double(type, place.read());
    for (int64_t h = 0; h < held; ++h) {
      const int64_t k = depths[i * held + h];
      sum += a[gemm.transpose_a ? h * rows + i : i * held + h] * b[gemm.transpose_b ? j * depth + k : k * columns + j];
    }
    place.write(type.is_float() ? round_to(type, sum) : static_cast<Bits>(std::llround(sum)));
  });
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
