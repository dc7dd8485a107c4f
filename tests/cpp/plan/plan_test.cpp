#include <gtest/gtest.h>

#include "../runtime/plans.h"
#include "plan/artifact_format.h"
#include "plan/plan_text.h"

namespace tileweave::runtime {
namespace {

std::optional<int64_t> value(Op op, int64_t a, int64_t b) { return evaluate(combine(op, number(a), number(b)), {}); }

TEST(IntExprTest, DivisionRoundsAsItsNameSays) {
  EXPECT_EQ(value(Op::FloorDiv, -7, 2), -4);
  EXPECT_EQ(value(Op::FloorMod, -7, 2), 1);
  EXPECT_EQ(value(Op::TruncDiv, -7, 2), -3);
  EXPECT_EQ(value(Op::TruncMod, -7, 2), -1);
}

TEST(IntExprTest, WhatHasNoValueGivesNone) {
  EXPECT_FALSE(value(Op::FloorDiv, 1, 0));
  EXPECT_FALSE(value(Op::TruncMod, INT64_MIN, -1));
  EXPECT_FALSE(value(Op::Mul, INT64_MAX, 2));
  EXPECT_FALSE(value(Op::ShiftLeft, 4, 62));
}

TEST(IntExprTest, TheArmNotTakenMayHaveNoValue) {
  IntExpr guarded = kN;
  for (const IntExpr& arm : {combine(Op::FloorDiv, number(12), kN), number(-1)}) {
    guarded.steps.insert(guarded.steps.end(), arm.steps.begin(), arm.steps.end());
  }
  guarded.steps.push_back({Op::Select});
  EXPECT_EQ(evaluate(guarded, std::vector<int64_t>{0}), -1);
  EXPECT_EQ(evaluate(guarded, std::vector<int64_t>{4}), 3);
}

TEST(IntExprTest, LinesAreFoundAndCurvesAreNot) {
  const std::vector<int64_t> symbols{0, 5};
  const plan::Line line = as_line(combine(Op::Mul, kM, combine(Op::Sub, kN, number(2))), 0, symbols).value();
  EXPECT_EQ(std::pair(line.slope, line.intercept), (std::pair<int64_t, int64_t>(5, -10)));
  EXPECT_FALSE(as_line(combine(Op::Mul, kN, kN), 0, symbols));
  EXPECT_FALSE(as_line(combine(Op::FloorDiv, kN, number(2)), 0, symbols));
}

TEST(IntExprTest, TextHasTheBracketsThatItNeeds) {
  const IntExpr sum = combine(Op::Add, kN, number(1));
  EXPECT_EQ(to_text(combine(Op::Sub, combine(Op::Mul, sum, kM), sum), artifact_of({}).plan), "(n + 1) * m - (n + 1)");
}

plan::ArtifactPtr sample(plan::Variant variant = {}) {
  plan::Artifact artifact = artifact_of({declared("a", kBFloat16, {kN, number(-3)})});
  artifact.plan.launches[0].l2_windows = {{0, 0.25F}};
  artifact.image.cubin = std::string("\0\xff\0", 3);
  artifact.image.source_table = {{Location("macro.py", 3, "x = 1", Location("k.py", 9, "m()", {})), {"tile"}}};
  artifact.plan.assumptions = {.aligned_bases = {{0, 16}}, .disjoint = {{0, 0}}};
  artifact.plan.variant = std::move(variant);
  return std::make_shared<const plan::Artifact>(artifact);
}

TEST(ArtifactFormatTest, AnArtifactSurvivesTheRoundTrip) {
  const auto variants = plan::from_bytes(plan::to_bytes({sample(), sample({true, {0, 3}})}));
  ASSERT_EQ(variants.size(), 2);
  const plan::Artifact& read = *variants[1];
  EXPECT_EQ(read.plan.variant, (plan::Variant{true, {0, 3}}));
  EXPECT_EQ(describe_call(read), describe_call(*sample()));
  EXPECT_EQ(read.image.cubin, sample()->image.cubin);
  EXPECT_EQ(quote_source(read.image.source_table.at(0).at), quote_source(sample()->image.source_table[0].at));
}

TEST(VariantsTest, EachKindOfCallFindsTheStoredVariantThatAssumesMost) {
  std::vector stored{sample()};
  for (const plan::Variant& variant : variants_to_store(sample()->plan)) stored.push_back(sample(variant));
  for (const plan::Variant& wanted : {plan::Variant{true, {}}, plan::Variant{false, {0}}, plan::Variant{true, {0}}}) {
    EXPECT_EQ(find_variant(stored, wanted)->plan.variant, wanted);
  }
  EXPECT_EQ(plan::find_variant(stored, {false, {1}}), nullptr);
}

TEST(ArtifactFormatTest, EveryCutAndEveryChangedByteIsNoticed) {
  const std::string bytes = plan::to_bytes({sample(), sample()});
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] ^= 0x40;
    for (std::string_view damaged : {std::string_view(changed), std::string_view(bytes).substr(0, i)}) {
      EXPECT_THROW(plan::from_bytes(damaged), plan::FormatError) << i;
    }
  }
}

}  // namespace
}  // namespace tileweave::runtime
