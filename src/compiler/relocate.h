#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ir/function.h"
#include "plan/launch_plan.h"

/// Functions that differ only in where they were written compile to the same code, so a cache may keep one artifact for
/// them all, provided that it corrects the lines that the artifact reports.
namespace tileweave::compiler {

/// A fingerprint of each location in `function`, in an order that depends on its structure alone.
std::vector<uint64_t> location_fingerprints(const ir::Function& function);

/// `artifact`, compiled from a function with the fingerprints `original`, as if compiled from `function`. Nothing if
/// that cannot be told, as when one line has become two.
std::optional<plan::Artifact> relocate(plan::Artifact artifact, std::span<const uint64_t> original,
                                       const ir::Function& function);

}  // namespace tileweave::compiler
