#include "frontend/ops/fragment_places.h"

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "support/math.h"

namespace tileweave::frontend {
namespace {

using ir::PlaceDigit;
using Table = std::vector<int64_t>;

constexpr int64_t kMostElements = int64_t{1} << 22;

/// The digits of a number, from the row-major offset in `shape` to which each of its values leads.
std::optional<std::vector<PlaceDigit>> fit_digits(const Table& offsets, const std::vector<int64_t>& shape) {
  std::vector<PlaceDigit> digits;
  for (int64_t weight = 1; weight < std::ssize(offsets); weight *= digits.back().extent) {
    const int64_t step = offsets[weight];
    PlaceDigit digit{.axis = static_cast<int>(shape.size()) - 1, .stride = step};
    while (digit.axis > 0 && digit.stride % shape[digit.axis] == 0) digit.stride /= shape[digit.axis--];
    while (weight * digit.extent < std::ssize(offsets) && offsets[weight * digit.extent] == step * digit.extent &&
           digit.stride * digit.extent < shape[digit.axis]) {
      ++digit.extent;
    }
    if (digit.extent == 1 || std::ssize(offsets) % (weight * digit.extent) != 0 ||
        shape[digit.axis] % (digit.stride * digit.extent) != 0) {
      return std::nullopt;
    }
    for (int64_t i = weight; i < weight * digit.extent; ++i) {
      if (offsets[i] != offsets[i % weight] + i / weight * step) return std::nullopt;
    }
    digits.push_back(digit);
  }
  return digits;
}

/// The offsets of each thread's elements, by register. Empty unless all threads have equally many, without gaps.
std::vector<Table> holdings(const ir::IndexMap& map) {
  const Table owners = map.tabulate(map.outputs[0]);
  const Table given = map.outputs.size() > 1 ? map.tabulate(map.outputs[1]) : Table();
  const int64_t threads = std::ranges::max(owners) + 1;
  if (std::ranges::min(owners) < 0 || std::ssize(owners) % threads != 0) return {};
  const int64_t registers = std::ssize(owners) / threads;
  std::vector<Table> held(threads, Table(registers, -1));
  Table used(threads);
  for (int64_t offset = 0; offset < std::ssize(owners); ++offset) {
    const int64_t number = given.empty() ? used[owners[offset]]++ : given[offset];
    if (number < 0 || number >= registers || held[owners[offset]][number] >= 0) return {};
    held[owners[offset]][number] = offset;
  }
  return held;
}

}  // namespace

std::optional<FragmentPlaces> fit_places(const ir::IndexMap& map) {
  const int64_t elements = as_int(element_count(map.shape)).value_or(0);
  if (elements <= 0 || elements > kMostElements) return std::nullopt;
  const std::vector<Table> held = holdings(map);
  if (held.empty() || held[0][0] != 0) return std::nullopt;
  Table firsts;
  for (const Table& own : held) {
    const auto is_shifted = [&](int64_t offset, int64_t of_first) { return offset == of_first + own[0]; };
    if (!std::ranges::equal(own, held[0], is_shifted)) return std::nullopt;
    firsts.push_back(own[0]);
  }
  const std::vector<int64_t> shape = constants_of(map.shape);
  auto threads = fit_digits(firsts, shape);
  const auto registers = fit_digits(held[0], shape);
  const auto numbers_copies = [&](const PlaceDigit& digit) { return digit.axis + 1 == std::ssize(shape); };
  if (!threads || !registers || std::ranges::any_of(*registers, numbers_copies)) return std::nullopt;
  for (PlaceDigit& digit : *threads) {
    if (numbers_copies(digit)) digit = {.extent = digit.extent};
  }
  return FragmentPlaces{*threads, *registers};
}

ir::Expr register_in(const ir::IndexMap& map, const std::vector<ir::Expr>& indices) {
  const std::optional<FragmentPlaces> places = fit_places(map);
  if (!places) {
    throw CompileError(Location(), "this T.Fragment spreads its elements too unevenly for their registers to follow")
        .help("give it a `forward_index_fn`");
  }
  return places->register_of(indices);
}

ir::Expr FragmentPlaces::register_of(const std::vector<ir::Expr>& indices) const {
  ir::Expr number = 0;
  int64_t weight = 1;
  for (const PlaceDigit& digit : register_digits) {
    number = indices.at(digit.axis) / digit.stride % digit.extent * weight + number;
    weight *= digit.extent;
  }
  return number;
}

}  // namespace tileweave::frontend
