#include "plan/plan_text.h"

#include "support/text.h"

namespace tileweave::plan {
namespace {

std::string type_text(const Parameter& parameter, const LaunchPlan& plan) {
  if (parameter.kind == Parameter::Kind::Pointer) return "pointer";
  if (parameter.kind == Parameter::Kind::Scalar) return to_text(parameter.dtype);
  return format("Tensor({}, {}, strides={}{})", to_text(parameter.shape, plan), parameter.dtype,
                to_text(parameter.strides, plan),
                parameter.host_mapped ? ", host_mapped=True"
                : parameter.multicast ? ", multicast=True"
                                      : "");
}

std::string argument_text(const KernelArgument& argument, const LaunchPlan& plan) {
  switch (argument.kind) {
    case KernelArgument::Kind::Parameter: return plan.parameters[argument.index].name;
    case KernelArgument::Kind::Symbol: return plan.symbols[argument.index].name;
    case KernelArgument::Kind::TensorMap: return format("map{}", argument.index);
    case KernelArgument::Kind::ErrorRecord: return "error_record";
    case KernelArgument::Kind::GridBarrier: return "grid_barrier";
    case KernelArgument::Kind::RankTable: return argument.index == 0 ? "rank_table" : "pe_table";
  }
  return {};
}

std::string launch_text(const Launch& launch, const Artifact& artifact) {
  const LaunchPlan& plan = artifact.plan;
  std::string options =
      format("grid={}, block=({}, {}, {}), shared_bytes={}", to_text({launch.grid.begin(), launch.grid.end()}, plan),
             launch.block[0], launch.block[1], launch.block[2], launch.shared_bytes);
  if (!launch.more_shared_bytes.steps.empty())
    options += format(", more_shared_bytes={}", to_text(std::vector{launch.more_shared_bytes}, plan));
  if (launch.cluster != std::array{1, 1, 1}) {
    options += format(", cluster=({}, {}, {})", launch.cluster[0], launch.cluster[1], launch.cluster[2]);
  }
  if (launch.cooperative) options += ", cooperative=True";
  if (launch.programmatic) options += ", programmatic=True";
  if (launch.resident_blocks_per_sm > 0) options += format(", blocks_per_sm={}", launch.resident_blocks_per_sm);
  for (const L2Window& window : launch.l2_windows) {
    options += format(", persist_in_l2=({}, {})", plan.parameters[window.parameter].name, double{window.hit_ratio});
  }
  std::vector<std::string> arguments;
  for (const KernelArgument& argument : launch.arguments) arguments.push_back(argument_text(argument, plan));
  return format("    launch({}, {})({})\n", artifact.image.kernels[launch.kernel].name, options, join(arguments));
}

std::string assumptions_text(const LaunchPlan& plan) {
  std::vector<std::string> conditions;
  for (const auto& [parameter, bytes] : plan.assumptions.aligned_bases) {
    conditions.push_back(format("address({}) % {} == 0", plan.parameters[parameter].name, bytes));
  }
  for (const IntExpr& condition : plan.assumptions.conditions) conditions.push_back(to_text(condition, plan));
  if (conditions.empty()) return {};
  return format("    if not ({}):\n        return general_variant(...)\n", join(conditions, "\n            and "));
}

std::string overlaps_text(const LaunchPlan& plan) {
  std::vector<std::string> overlaps;
  for (const auto& [first, second] : plan.assumptions.disjoint) {
    overlaps.push_back(format("overlap({}, {})", plan.parameters[first].name, plan.parameters[second].name));
  }
  if (overlaps.empty()) return {};
  return format("    if ({}):\n        return aliasing_variant(...)\n", join(overlaps, "\n            or "));
}

}  // namespace

std::string to_text(const IntExpr& expr, const LaunchPlan& plan) {
  std::vector<std::string> names;
  for (const Symbol& symbol : plan.symbols) names.push_back(symbol.name);
  return to_text(expr, names);
}

std::string to_text(const std::vector<IntExpr>& extents, const LaunchPlan& plan) {
  std::vector<std::string> texts;
  for (const IntExpr& extent : extents) texts.push_back(to_text(extent, plan));
  return format("({}{})", join(texts), texts.size() == 1 ? "," : "");
}

std::string describe_call(const Artifact& artifact) {
  const LaunchPlan& plan = artifact.plan;
  std::string signature;
  std::string allocations;
  for (const Parameter& parameter : plan.parameters) {
    if (parameter.role == Parameter::Role::Input) {
      signature += format("    {}: {},\n", parameter.name, type_text(parameter, plan));
    } else {
      allocations += format("    {} = allocate({})\n", parameter.name, type_text(parameter, plan));
    }
  }
  std::string text = format("def {}(\n{}):\n", plan.name, signature);
  for (const Check& check : plan.checks) text += format("    assert {}  # {}\n", to_text(check.holds, plan), check.at);
  text += assumptions_text(plan) + overlaps_text(plan) + allocations;
  for (size_t i = 0; i < plan.tensor_maps.size(); ++i) {
    const TensorMap& map = plan.tensor_maps[i];
    text += format(
        "    map{} = tensor_map({}, dims={}, byte_strides={}, box=[{}], swizzle={}{})\n", i,
        plan.parameters[map.parameter].name, to_text(map.dims, plan), to_text(map.byte_strides, plan), join(map.box),
        map.swizzle_bytes,
        map.pixel_step == 0 ? "" : format(", im2col=({}, {}, {})", map.first_pixel, map.last_pixel, map.pixel_step));
  }
  for (const Launch& launch : plan.launches) text += launch_text(launch, artifact);
  std::vector<std::string> results;
  for (const int result : plan.results) results.push_back(plan.parameters[result].name);
  return results.empty() ? text : format("{}    return {}\n", text, join(results));
}

}  // namespace tileweave::plan
