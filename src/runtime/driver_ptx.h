#pragma once

#include <string>
#include <string_view>

namespace tileweave::runtime {

/// `ptx` without the signed maxima with zero and the negations that the driver's assembler may fuse wrongly
/// (codegen/assembler_faults.h), since nobody can look at what it has made.
std::string safe_for_driver(std::string_view ptx);

}  // namespace tileweave::runtime
