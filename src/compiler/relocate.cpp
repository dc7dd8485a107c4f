#include "compiler/relocate.h"

#include <functional>
#include <map>

#include "ir/visit.h"

namespace tileweave::compiler {
namespace {

uint64_t fingerprint(const Location& at) { return std::hash<std::string>()(to_text(at) + quote_source(at)); }

std::vector<Location> locations_of(const ir::Function& function) {
  std::vector<Location> locations{function.at};
  for (const ir::Requirement& requirement : function.requirements) locations.push_back(requirement.at);
  for (const ir::Kernel& kernel : function.kernels) {
    locations.push_back(kernel.at);
    ir::walk(kernel.body, [&](const ir::Stmt& stmt) { locations.push_back(stmt.location()); });
    // Buffers sort in the order of their making.
    for (const ir::Buffer& buffer : ir::buffers_of(kernel.body)) locations.push_back(buffer->declared_at);
  }
  return locations;
}

}  // namespace

std::vector<uint64_t> location_fingerprints(const ir::Function& function) {
  std::vector<uint64_t> fingerprints;
  for (const Location& at : locations_of(function)) fingerprints.push_back(fingerprint(at));
  return fingerprints;
}

std::optional<plan::Artifact> relocate(plan::Artifact artifact, std::span<const uint64_t> original,
                                       const ir::Function& function) {
  const std::vector<Location> locations = locations_of(function);
  if (locations.size() != original.size()) return std::nullopt;
  std::map<uint64_t, Location> moves;
  for (size_t i = 0; i < locations.size(); ++i) {
    if (moves.try_emplace(original[i], locations[i]).first->second != locations[i]) return std::nullopt;
  }
  const auto move_all = [&](auto& records) {
    for (auto& record : records) {
      if (!record.at) continue;
      const auto found = moves.find(fingerprint(record.at));
      if (found == moves.end()) return false;
      record.at = found->second;
    }
    return true;
  };
  const bool moved =
      move_all(artifact.plan.checks) && move_all(artifact.plan.assertions) && move_all(artifact.image.source_table);
  return moved ? std::optional(std::move(artifact)) : std::nullopt;
}

}  // namespace tileweave::compiler
