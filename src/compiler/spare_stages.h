#pragma once

#include <optional>

#include "analysis/kernel_plan.h"
#include "target/target.h"

namespace tileweave::compiler {

/// The depth to give the pipelines of `plan`, a schedule of `distributed`, if they would gain from more than they have.
/// That is so for loops that only load and multiply, in a block that has its SM to itself; others measured slower.
std::optional<int> stages_worth_having(const analysis::KernelPlan& distributed, const analysis::KernelPlan& plan,
                                       const target::Target& target);

}  // namespace tileweave::compiler
