#pragma once

#include <string>
#include <vector>

#include "plan/launch_plan.h"

namespace tileweave::plan {

std::string to_text(const IntExpr& expr, const LaunchPlan& plan);

/// As a Python tuple, such as `(batch + 1, 64)`.
std::string to_text(const std::vector<IntExpr>& extents, const LaunchPlan& plan);

/// What one call does, as pseudo-code for people to read.
std::string describe_call(const Artifact& artifact);

}  // namespace tileweave::plan
