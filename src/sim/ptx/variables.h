#pragma once

#include <string>

#include "sim/ptx/syntax.h"

namespace tileweave::sim::ptx {

/// The shared variables that `entry` and the functions that it calls use, in the order of their declarations.
std::vector<const Variable*> shared_variables_of(const Module& module, const Function& entry);

/// Whether `statement` is a call that ends with a prototype, or with a list of possible callees.
bool calls_through_pointer(const Statement& statement);

/// The functions that a pointer may lead to.
std::vector<const Function*> functions_pointed_to(const Module& module);

/// `_ZZ6kernelE4tile`, a variable of a function, is `tile` to its author.
std::string plain_name(std::string_view symbol);

}  // namespace tileweave::sim::ptx
