#include "frontend/ops/tile_order.h"

#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

/// The product of `digits`. Sizes of 32 bits keep it to 32 bits, in which splitting a tile's number is quick.
Expr count_tiles(Builder& b, const std::vector<Expr>& digits) {
  Expr count = 1;
  Expr exact = cast(kInt64, 1);
  for (const Expr& digit : digits) {
    count = count * digit;
    exact = exact * cast(kInt64, digit);
  }
  if (as_int(exact)) return exact->int_value;
  if (count->type == kInt32) {
    b.require(exact <= scalar::finite_extreme(kInt32, true), "T.Persistent needs int64 sizes for 2**31 tiles or more");
  }
  return count;
}

}  // namespace

std::vector<Expr> begin_persistent(Builder& b, const std::vector<Expr>& domain, const Expr& workers, const Expr& index,
                                   const Expr& group_size, int stages) {
  if (domain.empty()) throw b.error("T.Persistent needs a domain with at least one axis");
  const auto integer = [&](const Expr& value) { return b.sample(scalar::index(value, "an argument of T.Persistent")); };
  const auto extent = [&](const Expr& value) { return max(integer(value), 0); };
  const Expr last = extent(domain.back());
  const Expr width = max(min(integer(group_size), last), 1);
  std::vector<Expr> digits = {scalar::ceil_div(last, width)};
  for (size_t axis = 0; axis + 1 < domain.size(); ++axis) digits.push_back(extent(domain[axis]));
  digits.push_back(width);
  const Expr total = count_tiles(b, digits);
  if (is_int(total, 0)) digits.assign(digits.size(), 1);

  const Expr id = b.let("tile", b.begin_loop({integer(index), total, integer(workers)},
                                             {stages > 0 ? LoopKind::Pipelined : LoopKind::Serial, stages}));
  const std::vector<Expr> parts = scalar::unflatten(id, digits);
  std::vector<Expr> coordinates(parts.begin() + 1, parts.end());
  coordinates.back() = parts.front() * width + parts.back();
  for (Expr& coordinate : coordinates) coordinate = b.let("", coordinate);
  b.begin_if(is_int(last % width, 0) ? bool_constant(true) : coordinates.back() < last);
  return coordinates;
}

std::vector<Expr> panel_coordinates(const Expr& id, const Expr& rows, const Expr& columns, const Expr& panel,
                                    bool of_columns) {
  const auto integer = [](const Expr& value) { return scalar::index(value, "a tile count or number"); };
  if (as_int(panel).value_or(1) < 1) throw CompileError(Location(), "a panel is at least 1 tile wide, not {}", panel);
  // An id past the end is never used, but is still split, so no divisor may be zero.
  const Expr length = max(integer(of_columns ? rows : columns), 1);
  const Expr breadth = integer(of_columns ? columns : rows);
  const Expr size = integer(panel);
  const Expr first = integer(id) / (length * size) * size;
  const Expr rest = integer(id) % (length * size);
  const Expr width = is_int(breadth % size, 0) ? size : max(min(size, breadth - first), 1);
  const Expr along = rest / width;
  const Expr across = first + rest % width;
  return of_columns ? std::vector{along, across} : std::vector{across, along};
}

}  // namespace tileweave::frontend
