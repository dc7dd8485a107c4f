#pragma once

#include <string>

#include "sim/ptx/syntax.h"

namespace tileweave::sim::ptx {

/// The shared variables that `entry` and the functions that it calls use, in the order of their declarations.
std::vector<const Variable*> shared_variables_of(const Module& module, const Function& entry);

/// `_ZZ6kernelE4tile`, a variable of a function, is `tile` to its author.
std::string plain_name(std::string_view symbol);

}  // namespace tileweave::sim::ptx
