#include "support/number_formats.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace tileweave {
namespace {

constexpr Scalar kSignedFormats[] = {Scalar::Float4E2M1,    Scalar::Float8E4M3FN, Scalar::Float8E4M3FNUZ,
                                     Scalar::Float8E5M2,    Scalar::Float16,      Scalar::BFloat16,
                                     Scalar::Float8E5M2FNUZ};

TEST(NumberFormats, LargestValuesAreTheStandardOnes) {
  EXPECT_EQ(largest_finite(Scalar::Float4E2M1), 6);
  EXPECT_EQ(largest_finite(Scalar::Float8E4M3FN), 448);
  EXPECT_EQ(largest_finite(Scalar::Float8E4M3FNUZ), 240);
  EXPECT_EQ(largest_finite(Scalar::Float8E5M2), 57344);
  EXPECT_EQ(largest_finite(Scalar::Float8E5M2FNUZ), 57344);
  EXPECT_EQ(largest_finite(Scalar::Float8E8M0), 0x1p127);
  EXPECT_EQ(largest_finite(Scalar::Float16), 65504);
  EXPECT_EQ(largest_finite(Scalar::BFloat16), 0x1.fep127);
}

TEST(NumberFormats, EveryPatternButNanSurvivesARoundTrip) {
  for (const Scalar format : kSignedFormats) {
    for (uint64_t bits = 0; bits < 1U << DType{format}.bits(); ++bits) {
      const double value = decode_float(format, bits);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode_float(format, value), bits);
    }
  }
}

TEST(NumberFormats, ValuesBetweenNeighboursRoundAsAsked) {
  for (const Scalar format : kSignedFormats) {
    for (uint64_t low = 0; decode_float(format, low) < largest_finite(format); ++low) {
      const double middle = (decode_float(format, low) + decode_float(format, low + 1)) / 2;
      ASSERT_EQ(encode_float(format, middle), low + low % 2);
      ASSERT_EQ(encode_float(format, std::nextafter(middle, 0)), low);
      ASSERT_EQ(encode_float(format, middle, Rounding::NearestAway), low + 1);
      ASSERT_EQ(encode_float(format, middle, Rounding::TowardZero), low);
      ASSERT_EQ(encode_float(format, middle, Rounding::Up), low + 1);
      ASSERT_EQ(decode_float(format, encode_float(format, -middle, Rounding::Down)), -decode_float(format, low + 1));
    }
  }
}

TEST(NumberFormats, Float32AgreesWithTheHost) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 100000; ++trial) {
    const double value = std::ldexp(static_cast<int64_t>(random()), static_cast<int>(random() % 300) - 220);
    ASSERT_EQ(encode_float(Scalar::Float32, value), std::bit_cast<uint32_t>(static_cast<float>(value)));
  }
}

TEST(NumberFormats, OverflowSaturatesOnlyWhenAsked) {
  EXPECT_EQ(encode_float(Scalar::Float16, 65520), 0x7C00U);
  EXPECT_EQ(encode_float(Scalar::Float16, 1e9, Rounding::TowardZero), 0x7BFFU);
  EXPECT_EQ(encode_float(Scalar::Float16, INFINITY, Rounding::TowardZero), 0x7C00U);
  EXPECT_EQ(encode_float(Scalar::Float8E4M3FN, 500), 0x7FU);
  EXPECT_EQ(encode_float(Scalar::Float8E4M3FN, -INFINITY, Rounding::NearestEven, true), 0xFEU);
}

TEST(NumberFormats, ExponentOnlyFormatHoldsPowersOfTwo) {
  for (uint64_t bits = 0; bits < 255; ++bits) {
    const double value = std::ldexp(1, static_cast<int>(bits) - 127);
    ASSERT_EQ(decode_float(Scalar::Float8E8M0, bits), value);
    ASSERT_EQ(encode_float(Scalar::Float8E8M0, value * 1.25), bits);
    ASSERT_EQ(encode_float(Scalar::Float8E8M0, value * 1.25, Rounding::Up), bits + 1);
  }
  EXPECT_EQ(encode_float(Scalar::Float8E8M0, 0), 0U);
}

}  // namespace
}  // namespace tileweave
