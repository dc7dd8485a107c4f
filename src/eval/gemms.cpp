#include "eval/gemms.h"

#include <cmath>
#include <functional>

#include "eval/evaluator.h"
#include "eval/tile_ops.h"
#include "ir/sparse_gemm.h"
#include "support/number_formats.h"

namespace tileweave::eval {
namespace {

/// The block scale of position `k` in a row of A or a column of B.
using Factor = std::function<double(int64_t line, int64_t k)>;

/// The tensor cores ignore the low 13 bits of a float32.
std::vector<double> read_operand(State& state, const ir::Region& region, int thread) {
  const DType type = region.buffer->dtype;
  const Bits kept = type.is_float() && type.bits() == 32 ? ~Bits{0x1FFF} : ~Bits{0};
  std::vector<double> values;
  for (const Bits bits : read_tile(state, region, thread))
    values.push_back(type.is_unpacked() ? decode_float(type.packed().scalar, bits) : to_double(type, bits & kept));
  return values;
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

void multiply(State& state, const ir::Gemm& gemm, int thread, const Factor& of_a = {}, const Factor& of_b = {}) {
  const std::vector<double> a = read_operand(state, gemm.a, thread);
  const std::vector<double> b = read_operand(state, gemm.b, thread);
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
      const double factors = of_a ? of_a(i, k) * of_b(j, k) : 1;
      sum += factors * a[gemm.transpose_a ? h * rows + i : i * held + h] *
             b[gemm.transpose_b ? j * depth + k : k * columns + j];
    }
    place.write(type.is_float() ? round_to(type, sum) : static_cast<Bits>(std::llround(sum)));
  });
}

Factor factors_of(State& state, const ir::Gemm::Scales& scales, const ir::Region& region, int64_t lines, int thread) {
  const int64_t first = state.integer(scales.first, thread), width = region.tile_shape().back()->int_value;
  return [words = read_tile(state, region, thread), in_chunks = scales.in_chunks, first, width, lines](int64_t line,
                                                                                                       int64_t k) {
    if (!in_chunks && (first < 0 || (first + k) / 64 >= width))
      throw EvaluationError("k_start is outside the block scales");
    const Bits word =
        words.at(in_chunks ? k / 64 * lines + line % 32 * (lines / 32) + line / 32 : line * width + (first + k) / 64);
    return decode_float(Scalar::Float8E4M3FN, word >> k / 16 % 4 * 8 & 0x7F);
  };
}

Factor factors_in_cells(State& state, const ir::Region& region, int64_t first, int granularity, int thread) {
  const int64_t width = region.tile_shape().back()->int_value;
  return [words = read_tile(state, region, thread), first, granularity, width](int64_t line, int64_t k) {
    const Bits word = words.at(line % 32 * width + line / 32);
    return decode_float(Scalar::Float8E8M0, word >> (first + k) / granularity % 4 * 8 & 0xFF);
  };
}

void refuse_pair(bool paired) {
  if (paired) throw EvaluationError("the operations of a pair of blocks cannot be evaluated");
}

}  // namespace

void run(State& state, const ir::Gemm& gemm, int thread) {
  if (!gemm.is_scaled()) return multiply(state, gemm, thread);
  multiply(state, gemm, thread, factors_of(state, gemm.scales, gemm.scales.a, gemm.m(), thread),
           factors_of(state, gemm.scales, gemm.scales.b, gemm.n(), thread));
}

void run(State& state, const ir::AsyncGemm& op, int thread) {
  refuse_pair(op.paired);
  if (!op.a_factors) return multiply(state, op.gemm, thread);
  const int64_t first = state.integer(op.steps.first, thread);
  multiply(state, op.gemm, thread, factors_in_cells(state, op.a_factors, first, op.steps.a_granularity, thread),
           factors_in_cells(state, op.b_factors, first, op.steps.b_granularity, thread));
}

void run(State& state, const ir::FactorCopy& copy, int thread) {
  refuse_pair(copy.paired);
  const std::vector<Bits> words = read_tile(state, copy.src, thread);
  const int64_t columns = std::ssize(words) / 32;
  ir::Region cells = copy.dst;
  cells.origin.back() = cells.origin.back() + copy.address;
  cells.extents.back() = columns;
  const std::vector<Place> places = places_of(state, cells, thread);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    const int64_t row = i / columns, column = i % columns;
    if (!places[i]) throw EvaluationError(format("the block scales reach outside `{}`", cells.buffer->name));
    places[i].write(words[column / 4 * 128 + row % 32 * 4 + column % 4]);
  }
}

}  // namespace tileweave::eval
