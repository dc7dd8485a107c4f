#include "frontend/builder.h"

#include <gtest/gtest.h>

#include "frontend/ops/copy.h"
#include "frontend/ops/gemm.h"
#include "ir/printer.h"
#include "ir/scalar.h"
#include "ir/verifier.h"

namespace tileweave::frontend {
namespace {

Function tiled_gemm(int stages) {
  Builder b("gemm");
  const Expr m = make_var("m");
  const Buffer lhs = b.tensor("A", {m, 256}, kFloat16);
  const Buffer rhs = b.tensor("B", {256, 512}, kFloat16);
  const Buffer out = b.tensor("C", {m, 512}, kFloat16);
  b.kernel({4, scalar::ceil_div(m, 128)}, 128, [&](const auto& block) {
    const Buffer left = b.allocate(Scope::Shared, {128, 64}, kFloat16, "left");
    const Buffer right = b.allocate(Scope::Shared, {64, 128}, kFloat16, "right");
    const Buffer total = b.allocate(Scope::Fragment, {128, 128}, kFloat32, "total");
    fill(b, total, 0);
    b.loop(4, {LoopKind::Pipelined, stages}, [&](const Expr& k) {
      copy(b, element(b, lhs, {block[1] * 128, k * 64}), left);
      copy(b, slice(b, rhs, {{k * 64, (k + 1) * 64}, {block[0] * 128, block[0] * 128 + 128}}), right);
      gemm(b, left, right, total);
    });
    copy(b, total, element(b, out, {block[1] * 128, block[0] * 128}));
  });
  return b.finish();
}

std::string complaint_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const CompileError& error) {
    return error.message();
  }
  return "accepted";
}

TEST(Builder, GivesACornerTheExtentsOfTheTile) {
  const Block body = tiled_gemm(3).kernels.at(0).body;
  const Block& loop = body.at(1).as<For>()->body;
  EXPECT_EQ(constants_of(loop.at(0).as<Copy>()->src.extents), (std::vector<int64_t>{128, 64}));
  EXPECT_EQ(constants_of(loop.at(1).as<Copy>()->src.extents), (std::vector<int64_t>{64, 128}));
  EXPECT_EQ(loop.at(2).as<Gemm>()->k(), 64);
}

TEST(Builder, CancelsLoadsOnlyIfNothingWasStoredBetweenThem) {
  Builder b("slices");
  const Buffer x = b.tensor("x", {1000}, kInt32);
  b.begin_kernel({1});
  const Expr start = b.let("start", load(x, {0}) * 8);
  const Expr stop = b.let("stop", (load(x, {0}) + 1) * 8);
  store(b, x, {0}, 5);
  const Expr later = b.let("later", (load(x, {0}) + 1) * 8);
  EXPECT_EQ(as_int(slice(b, x, {{start, stop}}).region.extents[0]), 8);
  EXPECT_EQ(as_int(slice(b, x, {{start, later}}).region.extents[0]), std::nullopt);
}

TEST(Printer, PrintsEqualProgramsAlikeAndOthersDifferently) {
  EXPECT_EQ(to_text(tiled_gemm(3)), to_text(tiled_gemm(3)));
  EXPECT_NE(to_text(tiled_gemm(3)), to_text(tiled_gemm(2)));
}

TEST(Printer, TellsApartWhatOnlyLooksAlike) {
  const Var first = make_var("x");
  const Var second = make_var("x");
  const Var result = make_var("y");
  const auto text = [&](const Expr& value) { return to_text(Block{Stmt({}, Let{result, value})}); };
  EXPECT_NE(text(Expr(first) - first), text(Expr(first) - second));
  EXPECT_NE(text(first - (Expr(second) - 1)), text(Expr(first) - second - 1));
  EXPECT_NE(text(1), text(int_constant(kInt64, 1)));
  EXPECT_NE(text(1), text(constant(kFloat32, 1)));
  EXPECT_NE(text(constant(kFloat32, 0.0)), text(constant(kFloat32, -0.0)));
}

TEST(Verifier, RefusesFunctionsThatNoBuilderWouldMake) {
  const Buffer tile = make_on_chip_buffer("tile", kInt32, Scope::Shared, {4}, {});
  const auto complaint_about = [](auto op) {
    Function function = tiled_gemm(0);
    function.kernels[0].body.emplace_back(Location(), std::move(op));
    return complaint_of([&] { verify(function); });
  };
  EXPECT_EQ(complaint_about(Store{tile, {3}, 1}), "accepted");
  EXPECT_EQ(complaint_about(Store{tile, {0}, make_var("stray")}), "`stray` has no value here");
  EXPECT_EQ(complaint_about(Store{tile, {0}, constant(kFloat32, 1)}), "cannot store float32 in `tile`, which is int32");
  EXPECT_EQ(complaint_about(Store{tile, {2}, broadcast(1, 4)}),
            "`tile[2:6]` reaches outside `tile`, whose axis 0 has 4 elements");
  EXPECT_EQ(complaint_about(Store{make_buffer({.name = "other", .shape = {4}}), {0}, 1}),
            "the tensor `other` is not a parameter of this function");
  EXPECT_EQ(complaint_about(If{1, {}, {}}), "the condition `1` is int32, not bool");
  EXPECT_EQ(complaint_about(Jump{}), "`break` and `continue` need a loop");
}

}  // namespace
}  // namespace tileweave::frontend
