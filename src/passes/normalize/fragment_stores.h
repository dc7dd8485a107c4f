#pragma once

#include "analysis/compilation_unit.h"
#include "analysis/variance.h"

namespace tileweave::passes {

/// Scalar code that stores to one element of a fragment changes each thread's own copy of it. That is all that a
/// fragment needs which serves as a variable, but a collective reads it as one tile. Of the storages that one does:
struct FragmentStores {
  FragmentStores(const analysis::CompilationUnit& unit, const analysis::Variance& among_threads);

  std::set<ir::Buffer> by_some_threads;  // Only some threads make a store, which must reach every copy.
  std::set<ir::Buffer> of_own_values;    // Threads store what may be different values, so the copies may differ.
};

}  // namespace tileweave::passes
