#pragma once

#include <string>

#include "ir/function.h"

namespace tileweave::ir {

/// Readable and canonical: distinct variables and buffers print differently, every buffer is declared, and two
/// programs print the same exactly when they differ in nothing but locations.
std::string to_text(const Function& function);
std::string to_text(const Block& block);

}  // namespace tileweave::ir
