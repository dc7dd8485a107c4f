#include "runtime/driver_ptx.h"

#include <gtest/gtest.h>

namespace tileweave::runtime {
namespace {

TEST(DriverPtxTest, AMaximumWithZeroBecomesAMask) {
  EXPECT_EQ(without_clamps_at_zero("{\n\tmax.s32 \t%r3, %r12, 0;\n\tret;"),
            "{\n\t{ .reg .s32 sign; shr.s32 sign, %r12, 31; lop3.b32 %r3, %r12, sign, 0, 0x30; }\n\tret;");
}

TEST(DriverPtxTest, OtherMaximaStay) {
  const std::string ptx = "\n\tmax.s32 \t%r1, %r2, 10;\n\tmax.u32 \t%r3, %r1, 0;\n\tmax.s32 \t%r4, %r3, %r0;";
  EXPECT_EQ(without_clamps_at_zero(ptx), ptx);
}

}  // namespace
}  // namespace tileweave::runtime
