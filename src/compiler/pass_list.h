#pragma once

#include <span>

#include "passes/passes.h"

namespace tileweave::compiler {

struct Pass {
  const char* name;
  void (*run)(analysis::CompilationUnit&, const passes::Setup&);
};

/// The passes run in phases, so that trying another strategy repeats only those that it affects.
enum class Phase : uint8_t { Expansion, Tiling, Distribution, Scheduling, Ordering };

std::span<const Pass> passes_of(Phase phase);

}  // namespace tileweave::compiler
