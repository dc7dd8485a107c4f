#pragma once

#include <string>
#include <string_view>

namespace tileweave::runtime {

/// `ptx` with each signed maximum with zero written as a mask. The driver's assembler may fuse that with a comparison
/// and get it wrong (codegen/assembler_faults.h), and nobody can look at what it has made.
std::string without_clamps_at_zero(std::string_view ptx);

}  // namespace tileweave::runtime
