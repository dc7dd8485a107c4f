#pragma once

#include <string>
#include <string_view>

namespace tileweave::runtime {

/// `ptx` without the signed maxima with zero and the negations that the driver's assembler may fuse wrongly
/// (nvidia/codegen/assembler_faults.h), since nobody can look at what it has made.
std::string safe_for_driver(std::string_view ptx);

/// Code with 16-bit registers that turns out to spill is assembled again at this level, for the same reason.
inline constexpr int kLevelThatSpillsHalvesRightly = 1;
inline bool has_half_registers(std::string_view ptx) { return ptx.find(".reg .b16") != std::string_view::npos; }

}  // namespace tileweave::runtime
