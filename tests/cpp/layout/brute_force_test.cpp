/// The layout algebra against tables of who holds what, made by counting through every thread and register.

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "ir/buffer.h"
#include "ir/visit.h"
#include "layout/memory_layout.h"
#include "layout/projection.h"
#include "layout/spread.h"
#include "support/math.h"

namespace tileweave::layout {
namespace {

using ir::Expr;
using Point = std::vector<int64_t>;

Point evaluate(const std::vector<Expr>& exprs) {
  Point values;
  for (const Expr& expr : exprs) values.push_back(as_int(arith::Facts().simplify(expr)).value());
  return values;
}

void step(const Digits& digits, int64_t number, Point& point) {
  for (const Digit& digit : digits) {
    if (!digit.replicates()) point[digit.axis] += number % digit.extent * digit.stride;
    number /= digit.extent;
  }
}

/// For each element, the register in which each of its threads holds it.
std::map<Point, std::map<int, int64_t>> holders(const RegisterLayout& layout) {
  std::map<Point, std::map<int, int64_t>> table;
  for (int thread = 0; thread < layout.threads().count; ++thread) {
    for (int64_t number = 0; number < layout.registers(); ++number) {
      Point point(layout.shape().size());
      step(layout.thread_digits(), thread, point);
      step(layout.register_digits(), number, point);
      if (!std::equal(point.begin(), point.end(), layout.shape().begin(), std::less<>())) continue;
      EXPECT_TRUE(table[point].emplace(thread + layout.threads().begin, number).second);
    }
  }
  return table;
}

void expect_consistent(const RegisterLayout& layout) {
  SCOPED_TRACE(to_text(layout));
  const auto table = holders(layout);
  ASSERT_EQ(std::ssize(table), product(layout.shape()));
  for (const auto& [point, threads] : table) {
    ASSERT_EQ(std::ssize(threads), layout.replicas());
    const int64_t expected = evaluate({layout.register_of({point.begin(), point.end()})})[0];
    int64_t firsts = 0;
    for (const auto& [thread, number] : threads) {
      ASSERT_EQ(number, expected);
      Point rebuilt = evaluate(layout.thread_origin(thread));
      step(layout.register_digits(), number, rebuilt);
      ASSERT_EQ(rebuilt, point);
      firsts += evaluate({layout.is_first_replica(thread)})[0];
    }
    ASSERT_EQ(firsts, 1);
  }
}

/// An access that a loop over `extents` might make.
struct Access {
  Point extents, shape;
  Subscript subscript;
};

/// Whether each iteration finds its element in every thread that runs it, and a write reaches all the holders.
bool really_serves(const RegisterLayout& tile, const RegisterLayout& loop, const Subscript& subscript, bool writes) {
  const auto owners = holders(tile);
  for (const auto& [iteration, threads] : holders(loop)) {
    std::vector<Expr> indices = subscript.indices;
    for (Expr& index : indices)
      index = substitute(index, {{subscript.vars[0], iteration[0]}, {subscript.vars[1], iteration[1]}});
    const auto& held_by = owners.at(evaluate(indices));
    if (writes && held_by.size() != threads.size()) return false;
    for (const auto& [thread, number] : threads) {
      if (!held_by.contains(thread)) return false;
    }
  }
  return true;
}

class LayoutTest : public testing::Test {
 protected:
  int64_t pick(const Point& choices) { return choices[random_() % choices.size()]; }
  ThreadRange any_threads() { return {static_cast<int>(pick({0, 32})), static_cast<int>(pick({1, 4, 6, 8, 16, 24}))}; }

  /// Deals the threads' prime factors out to the axes in any order, with gaps for registers.
  RegisterLayout any_layout(const Point& shape, ThreadRange threads) {
    Digits digits = split_into_primes({{.extent = threads.count}});
    Point covered(shape.size(), 1);
    for (Digit& digit : digits) {
      digit.axis = static_cast<int>(random_() % (shape.size() + 1)) - 1;
      if (digit.replicates()) continue;
      digit.stride = covered[digit.axis] * pick({1, 1, 1, 2, 3});
      covered[digit.axis] = digit.stride * digit.extent;
    }
    std::shuffle(digits.begin(), digits.end(), random_);
    return RegisterLayout::completing(shape, threads, digits).value();
  }

  Access any_access() {
    const int64_t m = pick({1, 3, 4, 8});
    const int64_t n = pick({4, 6, 12, 16});
    const int64_t g = pick({2, 3, 4});
    const ir::Var row = ir::make_var("i");
    const ir::Var column = ir::make_var("j");
    const Expr i = row;
    const Expr j = column;
    const std::vector<std::pair<Point, std::vector<Expr>>> forms{{{m, n}, {i, j}},
                                                                 {{n, m}, {j, i}},
                                                                 {{m}, {i}},
                                                                 {{n}, {j}},
                                                                 {{m, n}, {i, j / g}},
                                                                 {{m, n, g}, {i, j / g, j % g}},
                                                                 {{m * n}, {i * n + j}},
                                                                 {{m, n + g}, {i, j + g}},
                                                                 {{m, n * g}, {i, j * g + 1}},
                                                                 {{m, n}, {i, n - 1 - j}},
                                                                 {{m + n}, {i + j}},
                                                                 {{m, g}, {i, j % g}}};
    const auto& [shape, indices] = forms[random_() % forms.size()];
    Access access{{m, n}, shape, {{row, column}, indices, {}}};
    access.subscript.facts.bind_range(row, m);
    access.subscript.facts.bind_range(column, n);
    return access;
  }

 private:
  std::mt19937 random_{1};  // NOLINT(cert-msc51-cpp)
};

TEST_F(LayoutTest, EveryElementHasItsReplicasOneRegisterAndOneFirstOwner) {
  for (int trial = 0; trial < 200; ++trial)
    expect_consistent(any_layout({pick({1, 5, 8}), pick({1, 7, 12})}, any_threads()));
}

TEST_F(LayoutTest, SpreadCoversAnyShapeAndReplicatesOnlyWhenAllowed) {
  for (int trial = 0; trial < 100; ++trial) {
    const SpreadHints hints{static_cast<int>(pick({0, 1})), pick({1, 4, 8}), pick({0, 1}) == 1};
    const ThreadRange threads{0, static_cast<int>(pick({1, 17, 32, 96}))};
    const RegisterLayout layout = spread({pick({1, 3, 16}), pick({1, 7, 24})}, threads, hints);
    expect_consistent(layout);
    EXPECT_TRUE(hints.may_replicate || layout.replicas() == 1);
  }
}

TEST_F(LayoutTest, SpreadGivesNeighbouringThreadsNeighbouringVectors) {
  const auto table = holders(spread({8, 256}, {0, 128}, {.contiguous_axis = 1, .vector_width = 8}));
  for (int column = 0; column < 256; ++column) EXPECT_EQ(table.at({0, column}).begin()->first, column / 8);
}

TEST_F(LayoutTest, LayoutsCarriedBetweenLoopAndTileServeTheAccess) {
  int tiles = 0;
  int loops = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const auto [extents, shape, subscript] = any_access();
    const RegisterLayout loop = any_layout(extents, any_threads());
    if (const auto tile = tile_layout_for(loop, subscript, shape)) {
      ++tiles;
      ASSERT_TRUE(really_serves(*tile, loop, subscript, false)) << to_text(loop) << " at " << join(subscript.indices);
    }
    const RegisterLayout tile = any_layout(shape, any_threads());
    if (const auto derived = loop_layout_for(tile, subscript, extents, pick({1, 4}))) {
      ++loops;
      ASSERT_TRUE(really_serves(tile, *derived, subscript, false))
          << to_text(tile) << " at " << join(subscript.indices);
    }
  }
  EXPECT_GT(tiles, 500);
  EXPECT_GT(loops, 400);
}

TEST_F(LayoutTest, ServesNeverClaimsTooMuch) {
  int claims = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const auto [extents, shape, subscript] = any_access();
    const ThreadRange threads{0, static_cast<int>(pick({2, 4, 6}))};
    const RegisterLayout loop = any_layout(extents, threads);
    const RegisterLayout tile = any_layout(shape, threads);
    const bool writes = trial % 2 == 0;
    if (!serves(tile, loop, subscript, writes)) continue;
    ++claims;
    ASSERT_TRUE(really_serves(tile, loop, subscript, writes))
        << to_text(tile) << " in " << to_text(loop) << " at " << join(subscript.indices);
  }
  EXPECT_GT(claims, 100);
}

TEST(MemoryLayoutTest, SwizzlesArePermutationsThatKeepChunksWholeAndSpreadAColumnOverAllBanks) {
  for (const DType type : {kInt8, kFloat16, kFloat32}) {
    for (const int64_t row_bytes : {32, 64, 96, 128, 192, 256}) {
      const int64_t columns = row_bytes / type.bytes();
      const int64_t chunk = 16 / type.bytes();
      const MemoryLayout layout =
          MemoryLayout::swizzled(ir::make_on_chip_buffer("tile", type, ir::Scope::Shared, {2, 8, columns}, {})).value();
      std::set<int64_t> offsets;
      for (int64_t line = 0; line < 2 * columns; ++line) {
        std::set<int64_t> bank_groups;
        for (int row = 0; row < 8; ++row) {
          const auto offset = [&](int64_t column) {
            return evaluate({layout.offset({line / columns, row, column})})[0];
          };
          const int64_t column = line % columns;
          ASSERT_EQ(offset(column), offset(column / chunk * chunk) + column % chunk);
          offsets.insert(offset(column));
          bank_groups.insert(offset(column) / chunk % 8);
        }
        ASSERT_EQ(bank_groups.size(), 8);
      }
      EXPECT_EQ(std::ssize(offsets), 16 * columns);
      EXPECT_EQ(*offsets.rbegin(), 16 * columns - 1);
    }
  }
}

}  // namespace
}  // namespace tileweave::layout
