#pragma once

#include <memory>
#include <vector>

#include "plan/launch_plan.h"

/// A function is compiled once for the calls that are usual, and again for each kind of call that breaks what that
/// code assumes. All variants have the same parameters and symbols.
namespace tileweave::plan {

using ArtifactPtr = std::shared_ptr<const Artifact>;

/// Whether a call may be too poorly aligned, or too large, for this plan.
bool assumes_alignment(const LaunchPlan& plan);

/// Notes that two tensors are taken not to overlap, unless neither is written. They come in the order of the
/// parameters.
void assume_disjoint(Assumptions& assumptions, int a, bool a_is_written, int b, bool b_is_written);

/// What to store after `first`, so that any call finds a variant where there is no compiler. The fastest come first.
std::vector<Variant> variants_to_store(const LaunchPlan& first);

/// The first of `stored` that allows all that `wanted` does, or null.
ArtifactPtr find_variant(const std::vector<ArtifactPtr>& stored, const Variant& wanted);

}  // namespace tileweave::plan
