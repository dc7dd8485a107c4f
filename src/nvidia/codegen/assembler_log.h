#pragma once

#include <string>
#include <string_view>

namespace tileweave::codegen {

/// What ptxas made of one kernel.
struct AssemblerAccount {
  int registers = 0;                // Of each thread at launch; 0 if the log does not mention the kernel.
  int stack_bytes = 0;              // Of each thread: spills, and arrays that are indexed at run time.
  int spill_bytes = 0;              // What the code stores to make room.
  std::string why_wgmma_is_serial;  // In the assembler's words; empty if it is not.
};

/// Reads the log of `compile_cuda`, which is the only place where NVRTC tells these.
AssemblerAccount read_assembler_log(std::string_view log, const std::string& entry_name);

}  // namespace tileweave::codegen
