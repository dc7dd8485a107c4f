#pragma once

#include <string>

#include "ir/function.h"

namespace tileweave::ir {

/// A text that tells functions apart, and that must never change: stored tuning results hold its hash, and survive
/// upgrades. Nothing reads it back, so the text form of ir/printer.h is free to improve.
std::string stable_text(const Function& function);

}  // namespace tileweave::ir
