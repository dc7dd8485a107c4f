#include "plan/variants.h"

#include <algorithm>

namespace tileweave::plan {

bool assumes_alignment(const LaunchPlan& plan) {
  return !plan.assumptions.aligned_bases.empty() || !plan.assumptions.conditions.empty();
}

void assume_disjoint(Assumptions& assumptions, int a, bool a_is_written, int b, bool b_is_written) {
  if (!a_is_written && !b_is_written) return;
  const auto pair = b_is_written ? Assumptions::Disjoint{a, b} : Assumptions::Disjoint{b, a};
  if (std::ranges::count(assumptions.disjoint, pair) == 0) assumptions.disjoint.push_back(pair);
}

std::vector<Variant> variants_to_store(const LaunchPlan& first) {
  std::set<int> may_alias = first.variant.may_alias;
  for (const Assumptions::Disjoint& pair : first.assumptions.disjoint) may_alias.insert(pair.first);
  const bool may_overlap = !first.assumptions.disjoint.empty();

  std::vector<Variant> variants;
  if (may_overlap) variants.push_back({false, may_alias});
  if (!assumes_alignment(first)) return variants;
  variants.push_back({true, first.variant.may_alias});
  if (may_overlap) variants.push_back({true, may_alias});
  return variants;
}

ArtifactPtr find_variant(const std::vector<ArtifactPtr>& stored, const Variant& wanted) {
  const auto found = std::ranges::find_if(stored, [&](const ArtifactPtr& artifact) {
    const Variant& variant = artifact->plan.variant;
    return (variant.general || !wanted.general) && std::ranges::includes(variant.may_alias, wanted.may_alias) &&
           variant.multicast == wanted.multicast;
  });
  return found == stored.end() ? nullptr : *found;
}

}  // namespace tileweave::plan
