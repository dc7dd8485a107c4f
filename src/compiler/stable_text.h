#pragma once

#include <string>

#include "ir/function.h"

namespace tileweave::compiler {

/// The text of a function that format 1 of tuning records holds a hash of, and that therefore must
/// never change. Nothing reads it back, so the text form of ir/printer.h is free to improve.
std::string stable_text(const ir::Function& function);

}  // namespace tileweave::compiler
