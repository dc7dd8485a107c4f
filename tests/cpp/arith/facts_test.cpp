#include "arith/facts.h"

#include <gtest/gtest.h>

#include "ir/buffer.h"

namespace tileweave::arith {
namespace {

using ir::Expr;
using ir::Op;

class FactsTest : public testing::Test {
 protected:
  Expr below(const char* name, const Expr& extent) {
    const ir::Var var = ir::make_var(name);
    facts.bind_range(var, extent);
    return var;
  }
  Expr size(const char* name) {
    const ir::Var var = ir::make_var(name);
    facts.bind_interval(var, {.min = 0});
    return var;
  }
  static Expr unknown(const char* name, DType type = kInt32) { return ir::make_var(name, type); }
  static Expr wide(const Expr& value) { return ir::cast(kInt64, value); }

  void expect_simplifies(const Expr& from, const Expr& to) const { expect_same(facts.simplify(from), to); }
  void expect_emits(const Expr& from, const Expr& to) const { expect_same(facts.simplify_for_emission(from), to); }
  static void expect_same(const Expr& got, const Expr& wanted) {
    EXPECT_TRUE(ir::equal(got, wanted)) << to_text(got) << " should be " << to_text(wanted);
  }

  Facts facts;
};

TEST_F(FactsTest, DigitsAreTakenOutOfAnIndex) {
  const Expr a = below("a", 5), b = below("b", 8), c = below("c", 8), x = below("x", 1000), y = below("y", 4);
  expect_simplifies((a * 64 + b * 8 + c) / 8 % 8, b);
  expect_simplifies((x * 4 + y) / 8, x / 2);
  expect_simplifies((x * 4 + y) % 8, x % 2 * 4 + y);
  expect_simplifies(b % 8, b);
  expect_simplifies((x * 9 + a * 16) % 8, x % 8);
}

TEST_F(FactsTest, NestedDivisionsHaveOneForm) {
  const Expr x = unknown("x");
  expect_simplifies(x / 4 / 8, x / 32);
  expect_simplifies(x % 32 % 4, x % 4);
  expect_simplifies(x % 32 / 4, x / 4 % 8);
  expect_simplifies(binary(Op::BitAnd, binary(Op::ShiftRight, x, 2), 7), x / 4 % 8);
}

TEST_F(FactsTest, NeighbouringDigitsAreJoined) {
  const Expr x = unknown("x"), t = below("t", 128);
  expect_simplifies(x / 8 * 8 + x % 8, x);
  expect_simplifies(x - x / 8 * 8, x % 8);
  expect_simplifies(x / 4 % 8 * 4 + x % 4, x % 32);
  expect_simplifies(t % 4 * 2 + t / 32 * 64 + t % 32 / 4 * 8, t * 2);
}

TEST_F(FactsTest, SymbolicProductsCancel) {
  const Expr k = unknown("k"), block = unknown("B"), n = size("n"), j = below("j", n), i = below("i", 8);
  expect_simplifies((k + 1) * block - k * block, block);
  expect_simplifies((i * n + j) / n, i);
  expect_simplifies((i * n + j) % n, j);
}

TEST_F(FactsTest, LoopBoundsProveGuards) {
  const Expr n = size("n"), m = size("m"), j = below("j", 128);
  const Expr k = below("k", (n + 63) / 64), i = below("i", n), full = below("full", ir::min(m / 128, n));
  EXPECT_TRUE(facts.proves(k * 64 < n));
  EXPECT_FALSE(facts.proves(k * 64 + 1 < n));
  EXPECT_TRUE(facts.proves(wide(i) < wide(n)));
  EXPECT_TRUE(facts.proves(full * 128 + j < m));
  EXPECT_FALSE(facts.proves(full * 128 + j + 1 < m));
  expect_simplifies(ir::min(i, n), i);
  expect_simplifies(ir::select(n <= i, k, j), j);
}

TEST_F(FactsTest, AssumptionsHoldOnlyInTheCopyThatMadeThem) {
  const Expr n = size("n"), bx = below("bx", (n + 127) / 128), i = below("i", 128);
  Facts whole_tile = facts;
  whole_tile.assume(bx * 128 + 127 < n);
  Facts divisible = facts;
  divisible.assume(equals(n % 128, 0));
  EXPECT_TRUE(whole_tile.proves(bx * 128 + i < n));
  EXPECT_TRUE(divisible.proves(bx * 128 + i < n));
  EXPECT_FALSE(facts.proves(bx * 128 + i < n));
}

TEST_F(FactsTest, DivisorsPassThroughProductsCastsAndXor) {
  const Expr k = size("K"), i = below("i", 64), j = below("j", 8), p = unknown("p"), q = unknown("q");
  facts.assume(logical_and(equals(wide(k) % 8, 0), equals((p + q) % 4, 0)));
  EXPECT_EQ(facts.divisor(wide(i) * wide(k) + wide(j * 16)), 8);
  EXPECT_EQ(facts.divisor((p + q) * 2 + 16), 8);
  EXPECT_EQ(facts.divisor((i * 8) ^ (j * 16)), 8);
  EXPECT_EQ(facts.interval((i * 8) ^ (j * 16)), (Interval{0, 504}));
}

TEST_F(FactsTest, LoadsHaveTheRangeOfTheirTypeAndAssumptionsSkipThem) {
  const Expr byte = ir::cast(kInt32, ir::load(ir::make_on_chip_buffer("b", kUInt8, ir::Scope::Shared, {4}, {}), {0}));
  facts.assume(byte < 10);
  EXPECT_EQ(facts.interval(byte), (Interval{0, 255}));
}

TEST_F(FactsTest, WhatMightOverflowOrWrapStaysAsWritten) {
  const Expr a = unknown("a"), b = unknown("b"), u = unknown("u", kUInt32);
  for (const Expr& expr : {(a - b) * 64, binary(Op::ShiftLeft, a, 28) / (1 << 28), u * 16 / 16, u < u + 1}) {
    expect_simplifies(expr, expr);
  }
}

TEST_F(FactsTest, EmissionKeepsNamesAndPicksCheapOperations) {
  const Expr t = below("t", 128), x = unknown("x"), pitch = size("pitch"), i = below("i", 4);
  const ir::Var row = ir::make_var("row");
  facts.bind_value(row, t / 4);
  expect_simplifies(Expr(row) / 8, t / 32);
  expect_emits(Expr(3) + Expr(row) / 8 * 2, binary(Op::ShiftRight, row, 3) * 2 + 3);
  expect_emits(Expr(row) % 3, binary(Op::TruncMod, row, 3));
  expect_emits(x % 3, x % 3);
  expect_emits(Expr(row) < 32, ir::bool_constant(true));
  expect_emits(wide(i * 32 + row) * wide(pitch) + 8 + wide(i) * 128 + wide(t),
               wide(i * 32 + row) * wide(pitch) + wide(i * 128 + t) + 8);
}

TEST_F(FactsTest, AChainOfValuesDoesNotGrowExponentially) {
  Expr last = unknown("x");
  for (int link = 0; link < 300; ++link) {
    const ir::Var next = ir::make_var("v");
    facts.bind_value(next, (last ^ (last / 3)) % 1000);
    last = next;
  }
  EXPECT_TRUE(facts.proves(last < 1000));
  EXPECT_LT(to_text(facts.simplify(last)).size(), 4000U);
}

}  // namespace
}  // namespace tileweave::arith
