#include "runtime/driver_ptx.h"

#include <gtest/gtest.h>

namespace tileweave::runtime {
namespace {

TEST(DriverPtxTest, AMaximumWithZeroBecomesAMask) {
  EXPECT_EQ(safe_for_driver("{\n\tmax.s32 \t%r3, %r12, 0;\n\tret;\n"),
            "{\n\t{ .reg .s32 sign; shr.s32 sign, %r12, 31; lop3.b32 %r3, %r12, sign, 0, 0x30; }\n\tret;\n");
}

TEST(DriverPtxTest, ANegationBecomesADecrementAndAComplement) {
  EXPECT_EQ(safe_for_driver("\tneg.s32 \t%r2, %r1;\n"), "\tadd.s32 %r2, %r1, -1; not.b32 %r2, %r2;\n");
}

TEST(DriverPtxTest, OtherInstructionsStay) {
  const std::string ptx =
      "\n\tmax.s32 \t%r1, %r2, 10;\n\tmax.u32 \t%r3, %r1, 0;\n\tmax.s32 \t%r4, %r3, %r0;\n\tneg.f32 \t%f1, %f2;\n";
  EXPECT_EQ(safe_for_driver(ptx), ptx);
}

}  // namespace
}  // namespace tileweave::runtime
