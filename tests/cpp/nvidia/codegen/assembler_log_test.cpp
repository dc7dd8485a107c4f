#include "nvidia/codegen/assembler_log.h"

#include <gtest/gtest.h>

namespace tileweave::codegen {
namespace {

constexpr const char* kLog = R"(ptxas info    : 0 bytes gmem
ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized due to wgmma pipeline crossing function boundary at a function call in the function 'main_1'
ptxas info    : Compiling entry function 'main_1' for 'sm_90a'
ptxas info    : Function properties for main_1
ptxas         .     24 bytes stack frame, 20 bytes spill stores, 28 bytes spill loads
ptxas info    : Used 168 registers, used 1 barriers, 24 bytes cumulative stack size
ptxas info    : Compiling entry function 'main' for 'sm_90a'
ptxas info    : Function properties for main
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 32 registers, used 0 barriers
)";

TEST(AssemblerLog, EachKernelHasItsOwnFigures) {
  const AssemblerAccount slow = read_assembler_log(kLog, "main_1");
  EXPECT_EQ(std::tuple(slow.registers, slow.stack_bytes, slow.spill_bytes), std::tuple(168, 24, 20));
  EXPECT_EQ(slow.why_wgmma_is_serial, "due to wgmma pipeline crossing function boundary at a function call");
  const AssemblerAccount fast = read_assembler_log(kLog, "main");
  EXPECT_EQ(std::tuple(fast.registers, fast.stack_bytes, fast.why_wgmma_is_serial), std::tuple(32, 0, ""));
  EXPECT_EQ(read_assembler_log(kLog, "other").registers, 0);
}

}  // namespace
}  // namespace tileweave::codegen
