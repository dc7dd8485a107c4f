#pragma once

#include <string>

#include "ir/function.h"

namespace tileweave::ir {

/// Readable and canonical: distinct variables and buffers print differently, every buffer is declared, and two
/// programs print the same exactly when they differ in nothing but locations. ir/parser.h reads it back.
std::string to_text(const Function& function);
std::string to_text(const Block& block);

/// All that `rule` spells, after the declarations that it needs.
std::string print(const std::function<void(Syntax&)>& rule);

}  // namespace tileweave::ir
